"""The pretraining scripts, which are no package, for tests to import."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "pretraining"))
import train
from draws import Draws
from generator import Job, draw_job, draw_series
from slow_sellers import draw_slow_seller

__all__ = ["Draws", "Job", "draw_job", "draw_series", "draw_slow_seller", "train"]
