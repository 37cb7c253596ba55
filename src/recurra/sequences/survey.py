"""One pass over the training cases, to learn how to encode them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from recurra.data.sequence_files import Case
from recurra.errors import InputError, counted, listing, require_choice
from recurra.sequences.cases import Cases, refuse_transposed, require_shape
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.familiarity import FamiliarReadings
from recurra.sequences.text import Text, TokenVocabulary, tokens, unit_of
from recurra.training.ranks import Ranks

NORMALIZATIONS = ("zscore", "zerocenter", "none")
_SAMPLE_CASES, _SAMPLE_ROWS = 20, 4096  # enough for a median and a decile; every rank reads them
_WILD = 20  # times as far from the median as nine values in ten lie, which for normal noise is 33 standard deviations
_FURTHEST = 100.0  # standard deviations; a value further out is held there, so that no state is ruined by it
_LARGEST = 1e15  # its square is still a float32
_MOST_GAIN = 1000  # past this, the rounding of a float32 value would show in its departure from the running mean
_SMOOTHEST = 0.02  # the least size of changes beside values, so that a rare jump in a flat channel stays in bounds
_LEVELS_DIFFER = 0.8  # a sequence's own standard deviation, as a share of that of all, below which levels matter
_STRETCH_OF_CASE = 1024  # steps, which are plenty to tell a channel's level and activity
_STRETCH_OF_STEPS = 128  # fewer with an output at each step, so that a sensor's failure soon shows


class _Moments:
    """The count, mean and sum of squared deviations of each channel of `(rows, channels)`. They can be added up."""

    def __init__(self, values: np.ndarray) -> None:
        self.n = (~np.isnan(values)).sum(axis=0)
        self.mean = np.nansum(values, axis=0) / self.n.clip(min=1)
        self.squares = np.nansum((values - self.mean) ** 2, axis=0)

    def add(self, other: Self) -> None:
        n, shift = self.n + other.n, other.mean - self.mean
        share = other.n / n.clip(min=1)
        self.squares = self.squares + other.squares + shift**2 * self.n * share
        self.n, self.mean = n, self.mean + shift * share

    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / self.n.clip(min=1))


@dataclass
class _Share:
    """What one rank has found in its cases. The moments leave out the readings that are counted as `wild`."""

    values: _Moments
    changes: _Moments
    wild: np.ndarray
    tokens: Counter[str] = field(default_factory=Counter)
    lengths: list[int] = field(default_factory=list)
    labels: list[object] = field(default_factory=list)
    digest: str = ""


class Survey:
    """Each rank reads its share of the cases, and their findings are combined.

    Attributes:
        lengths: Of the cases.
        labels: Those that came paired with them.
        digest: Tells this data from any other.
        wild: For each channel, how many readings lie so far out that they were left out of its statistics.
    """

    def __init__(self, cases: Cases, text: Text, ranks: Ranks, channels: int | None) -> None:
        rows = np.arange(len(cases))
        picked = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE_CASES), replace=False)
        sample = [cases[i] for i in np.union1d(picked, [0])]
        self.shape = sample[0].shape[1:] if isinstance(sample[0], np.ndarray) else ()
        arrays = [case for case in sample if isinstance(case, np.ndarray) and case.shape[1:] == self.shape]
        self.text, self.unit = text, unit_of([case for case in sample if not isinstance(case, np.ndarray)], text)
        self.sample_rate = getattr(cases.data, "sample_rate", None)
        if channels is not None and self.shape:
            require_shape(arrays[0], "The first sequence", (*self.shape[:-1], channels), "the setting channels=")
        elif len(self.shape) == 1 and cases.table is None and len(arrays) == len(sample):
            refuse_transposed(arrays)
        flat = (case.reshape(-1, case.shape[-1]) for case in arrays)
        self.sample = [each[:: 1 + len(each) // _SAMPLE_ROWS].astype(float) for each in flat] or [np.zeros((1, 0))]
        self.median, self.reach = typical_range(np.concatenate(self.sample), 0.9)

        shares = ranks.gather(self._read(cases, rows[ranks.share], len(sample[0])))
        self.lengths, self.labels = np.empty(len(rows), int), list[object]([None] * len(rows))
        for rank, share in enumerate(shares):
            self.lengths[rank :: ranks.count], self.labels[rank :: ranks.count] = share.lengths, share.labels
        self.values, self.changes, self.tokens = shares[0].values, shares[0].changes, shares[0].tokens
        for share in shares[1:]:
            self.values.add(share.values)
            self.changes.add(share.changes)
            self.tokens.update(share.tokens)
        self.wild: np.ndarray = np.sum([share.wild for share in shares], axis=0)
        # The sample is the same on all ranks, unless their data differs.
        self.digest = (
            "".join(share.digest for share in shares) + hashlib.sha256(b"".join(map(_bytes, sample))).hexdigest()
        )

    def _is_wild(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.median) > _WILD * self.reach

    def _read(self, cases: Cases, rows: np.ndarray, steps: int) -> _Share:
        nothing, digest = self.sample[0][:0], hashlib.sha256()
        share = _Share(_Moments(nothing), _Moments(nothing), np.zeros(nothing.shape[1], int))
        for row in rows:
            case, label = cases.with_label(row)
            if isinstance(case, np.ndarray) != bool(self.shape):
                raise InputError(
                    f"Sequence {row} is {'text' if self.shape else 'numbers'}, but the first is "
                    "not. X cannot mix text and numbers."
                )
            digest.update(_bytes(case))
            if isinstance(case, np.ndarray):
                require_shape(case, f"Sequence {row}", self.shape, "the first", steps)
                flat = case.reshape(-1, case.shape[-1]).astype(float)
                flat[wild := self._is_wild(flat)] = np.nan
                share.wild += wild.sum(axis=0)
                share.values.add(_Moments(flat))
                if case.ndim == 2:
                    share.changes.add(_Moments(np.diff(flat, axis=0)))
            else:
                share.tokens.update(case := tokens(case, self.unit))
            share.lengths.append(max(1, len(case)))
            share.labels.append(label)
        share.digest = digest.hexdigest()
        return share

    def notes(self, channels: Sequence[str] | None) -> list[str]:
        """What to say of any wild readings."""
        if not self.wild.any():
            return []
        names = np.array(channels or range(len(self.wild)))[self.wild > 0]
        return [
            f"{counted(self.wild.sum(), 'reading')} in channel {listing(names)} lay far outside the rest. Such "
            "readings are compressed, and do not count toward the scaling."
        ]

    def _factor(self) -> np.ndarray:
        """What standardises each channel. One that never varied teaches nothing, so it reads as 0."""
        deviation = self.values.deviation()
        varies = deviation > 1e-12 * np.abs(self.values.mean)
        return varies / np.where(varies, deviation, 1)

    def _change_factor(self) -> np.ndarray:
        deviation, size = self.values.deviation(), np.hypot(self.changes.deviation(), self.changes.mean)
        return (deviation / np.maximum(size, np.where(self._factor() > 0, _SMOOTHEST * deviation, 1))).astype(
            np.float32
        )

    def familiar(self, per_step: bool) -> FamiliarReadings | None:
        """How to sum up stretches of numbers, with no examples yet. Text and video have no such summary."""
        if len(self.shape) != 1:
            return None
        span = min(int(np.median(self.lengths)), _STRETCH_OF_STEPS if per_step else _STRETCH_OF_CASE)
        enough = min(span, int(np.quantile(self.lengths, 0.1)))
        return FamiliarReadings(self.values.mean, self._factor(), self._change_factor(), span, enough)

    def encoding(self, normalization: str, derived: bool = False, departures: bool = False) -> StepEncoding:
        """The encoding.

        Args:
            derived: Whether to add the changes, and flags for missing values, to the inputs.
            departures: Whether also to add departures from the running mean, if sequences differ in their levels.
        """
        require_choice("normalization", normalization, NORMALIZATIONS)
        if not self.shape:
            return StepEncoding(vocabulary=TokenVocabulary.fit(self.tokens, self.unit, self.text))
        mean, deviation = self.values.mean, self.values.deviation()
        if not self.values.n.any():
            raise InputError("X has no values: all are missing.")
        varies = self._factor() > 0
        factor = self._factor() if normalization == "zscore" else np.ones_like(mean)
        centre = mean * (normalization != "none")
        limit = (np.abs(mean - centre) + _FURTHEST * deviation) * factor
        if limit.max() > _LARGEST:
            raise InputError(f"X is too large for float32 with normalization='{normalization}'. Use 'zscore'.")
        encoding = StepEncoding(self.shape, centre, factor, limit, sample_rate=self.sample_rate)
        if self.wild.any():
            ordinary = (np.abs(self.median - centre) + 2 * np.where(self.wild > 0, self.reach, 0)) * factor
            encoding = replace(encoding, linear_limit=np.where(self.wild > 0, ordinary, limit))
        if not derived or len(self.shape) > 1:
            return encoding
        gappy = bool((self.values.n + self.wild < self.lengths.sum()).any())
        encoding = replace(encoding, change_factor=self._change_factor(), gappy=gappy)
        own = [_Moments(np.where(self._is_wild(x), np.nan, x)).deviation() for x in self.sample]
        within = np.maximum(np.median(own, axis=0), deviation / _MOST_GAIN)
        # A channel that is constant in every sequence, such as a setting, has no departures.
        differs = varies & (within < _LEVELS_DIFFER * deviation) & (np.max(own, axis=0) > deviation / _MOST_GAIN)
        if departures and differs.any():
            return replace(encoding, departure_factor=differs / np.where(differs, within * factor, 1))
        return encoding


def typical_range(values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and how far from it lie this `share` of the values that differ from it.

    So a column that is mostly 0 is measured by its other values. A constant one gets an infinite range.
    """
    frame = pd.DataFrame(values)
    distances = (frame - (median := frame.median().fillna(0))).abs()
    return median.to_numpy(), distances[distances > 0].quantile(share, interpolation="lower").fillna(np.inf).to_numpy()


def _bytes(case: Case) -> bytes:
    return case.tobytes() if isinstance(case, np.ndarray) else ascii(case).encode()
