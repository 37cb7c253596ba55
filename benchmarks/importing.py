"""The CPU time of importing `Forecaster`, over that of importing PyTorch, each in new processes."""

import subprocess
import sys


def seconds(statement: str) -> float:
    code = f"import time; {statement}; print(time.process_time())"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout)


if __name__ == "__main__":
    runs = [(seconds("import torch"), seconds("from recurra import Forecaster")) for _ in range(3)]
    theirs, ours = map(min, zip(*runs, strict=True))
    print(f"torch {theirs:.2f} s, Forecaster {ours:.2f} s, ratio {ours / theirs:.2f}")
