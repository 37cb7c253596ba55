"""Writes all the files of today's format to `stored/VERSION`. Run it once, when that format is released.

python tests/stored_all.py
"""

import subprocess
import sys
from pathlib import Path

from stored_models import FOLDER

from recurra.store.storage import VERSION

if __name__ == "__main__":
    folder = FOLDER / str(VERSION)
    for script, *arguments in (
        ["stored_models.py"],
        ["stored_forecasters.py", folder / "forecasters"],
        ["stored_sequences.py", str(VERSION)],
        ["stored_features.py", folder / "features"],
    ):
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
