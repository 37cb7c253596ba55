"""Reads sound and video."""

import os
import struct
import warnings
from itertools import chain, islice
from pathlib import Path

import numpy as np

from recurra.errors import InputError
from recurra.io.files import unreadable


def read_audio(file: str | os.PathLike[str]) -> tuple[np.ndarray, int]:
    """A WAV file's `(time, channels)` samples, from -1 to 1, and their rate. It may hold integers or floats."""
    from scipy.io import wavfile

    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):  # of metadata that it skips
            rate, samples = wavfile.read(Path(file).expanduser())
    except (OSError, EOFError, ValueError, ArithmeticError, struct.error, UnboundLocalError) as error:
        raise unreadable(file, error) from None
    sound = (samples[:, None] if samples.ndim == 1 else samples).astype(float)
    if samples.dtype.kind == "f":
        return sound, rate
    return sound / 2 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u"), rate


def resampled(sound: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """`(time, channels)` samples at another rate."""
    from scipy import signal

    return sound if rate == new_rate else signal.resample_poly(sound, new_rate, rate)


def read_video(file: str | os.PathLike[str], size: tuple[int, int] | None = None, every: int = 1) -> np.ndarray:
    """A video's `(time, height, width, 3)` RGB bytes, turned and mirrored as a player would show them.

    Args:
        size: The height and width to scale to.
        every: Keep one frame in this many.
    """
    try:
        import av
    except ImportError:
        raise InputError("Reading video needs PyAV. Install Recurra with its extra: pip install '.[video]'") from None
    try:
        with (
            Path(file).expanduser().open("rb") as opened,
            av.open(opened, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            frames = container.decode(video=0)
            first = next(frames)
            # The display matrix takes a pixel at (x, y) to (a x + c y, b x + d y).
            matrix = first.side_data.get("DISPLAYMATRIX")
            a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("5i", bytes(matrix))
            turned = abs(b) > abs(a)
            height, width = (size[::-1] if turned else size) if size else (None, None)
            kept = islice(chain([first], frames), 0, None, every)
            clip = np.stack([frame.to_ndarray(format="rgb24", height=height, width=width) for frame in kept])
    except (OSError, IndexError, ValueError, StopIteration, av.FFmpegError) as error:
        raise unreadable(file, error) from None
    clip, down, across = (clip.swapaxes(1, 2), b, c) if turned else (clip, d, a)
    return np.ascontiguousarray(clip[:, :: -1 if down < 0 else 1, :: -1 if across < 0 else 1])
