"""The tasks of the sequence benchmarks."""

import numpy as np
import pandas as pd
from common import DATA
from scipy import signal

import recurra as rc

ARCHIVE = ("japanese_vowels", "basic_motions", "arrow_head", "osu_leaf")


def archive(name: str) -> tuple:
    """Training cases and labels, then test cases and labels."""
    train, test = (rc.read_sequences(next((DATA / name).glob(f"*{part}.ts"))) for part in ("TRAIN", "TEST"))
    return *train, *test


def occupancy() -> list[tuple]:
    return [
        rc.read_sequences(DATA / "occupancy" / f"data{part}.txt", label="Occupancy")
        for part in ("training", "test", "test2")
    ]


def pump() -> list[pd.DataFrame]:
    """The training runs and the test runs."""
    return [pd.read_parquet(DATA.parent / "cases" / f"pump_{part}.parquet") for part in ("train", "test")]


def cmapss() -> tuple:
    """Engines with their life left at each cycle, then test engines with that at their last. Life is capped at 125."""
    folder = DATA / "cmapss_fd001"
    train, test = (
        list(rc.Sequences(folder / f"{part}_FD001.txt", id="column1", time="column2")) for part in ("train", "test")
    )
    lives = [np.minimum(np.arange(len(engine))[::-1], 125) for engine in train]
    return train, lives, test, np.minimum(np.loadtxt(folder / "RUL_FD001.txt"), 125)


def sentences() -> tuple[np.ndarray, np.ndarray]:
    files = [rc.read_sequences(file) for file in sorted((DATA / "sentiment_sentences").glob("*labelled.txt"))]
    return np.array([text for texts, _ in files for text in texts], object), np.concatenate([y for _, y in files])


def log_mel(sound: np.ndarray, rate: int, bands: int = 24) -> np.ndarray:
    """Frames of 25 ms, every 10 ms."""
    hertz, _, power = signal.spectrogram(sound, rate, "hann", rate // 40, rate // 40 - rate // 100, 256)
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), bands + 2))
    filters = np.stack([np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(bands)])
    return np.log(filters @ power + 1e-12).T


def spoken_digits() -> pd.DataFrame:
    rows = []
    for file in sorted((DATA / "fsdd").glob("*.wav")):
        (sound, rate), (digit, _, take) = rc.read_audio(file), file.stem.split("_")
        rows.append((log_mel(sound[:, 0], rate), digit, int(take)))
    return pd.DataFrame(rows, columns=["frames", "digit", "take"])


def clips(count: int, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
    """A square crosses a noisy frame. The two classes are the same paths, played forwards and backwards."""
    found, labels = [], rng.integers(2, size=count)
    for label in labels:
        steps = rng.integers(6, 13)
        clip = rng.normal(0, 0.2, (steps, 16, 16, 1))
        path = np.linspace([rng.integers(13), rng.integers(4)], [rng.integers(13), rng.integers(9, 13)], steps)
        for frame, (row, column) in zip(clip, path.astype(int), strict=True):
            frame[row : row + 3, column : column + 3] += 1
        found.append(clip[::-1] if label else clip)
    return found, labels


def recall(count: int, rng: np.random.Generator, gap: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Four symbols at random, with one of four others among them, `gap` or a few more steps before the end."""
    symbols, labels = rng.integers(4, 8, (count, gap + 20)), rng.integers(4, size=count)
    symbols[np.arange(count), rng.integers(10, 20, count)] = labels
    return np.eye(8)[symbols], labels


def digit_strings(count: int, rng: np.random.Generator) -> list[str]:
    """Distinct strings of 3 to 12 digits."""
    strings = ("".join(map(str, rng.integers(10, size=rng.integers(3, 13)))) for _ in range(2 * count))
    return list(dict.fromkeys(strings))[:count]
