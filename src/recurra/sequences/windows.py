"""Windows over long recordings, as cases of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from recurra.data.sequence_files import Case
from recurra.errors import InputError, require_counts
from recurra.sequences.cases import Cases
from recurra.sequences.responses import as_numbers
from recurra.sequences.targets import flattened, row_weights

_STRETCHES = 40  # that are held out whole: enough for each fold to have most classes
_FEWEST_IN_STRETCH = 4  # windows' lengths, so that few windows overlap one in another stretch


def is_one_recording(X: object) -> bool:
    """Whether this is a lone array with time first, and not an array of recordings."""
    if not isinstance(X, np.ndarray | Tensor) or X.dtype == object:
        return False
    return X.ndim in (1, 4) or (X.ndim == 2 and len(X) > X.shape[1])


def require_no_stride(stride: int | None) -> None:
    """Raise if there is a stride, where there is no window."""
    if stride is not None:
        raise InputError("stride is the number of steps between windows, so it needs a window of so many steps.")


class RecordingWindows(Cases):
    """A window of `size` steps every `stride` steps, by default half a window. A shorter recording is one window.

    Attributes:
        owners, starts, ends: For each window, its recording, its first step and the step after its last.
    """

    def __init__(self, recordings: Cases, size: int, stride: int | None) -> None:
        require_counts(window=size, stride=1 if stride is None else stride)
        self.size = size
        self.sample_rate = getattr(recordings.data, "sample_rate", None)
        self._ids = getattr(recordings.data, "ids", np.arange(len(recordings)))
        self.data, self.table, self.labels = self, recordings.table, None
        self.paired, self.in_memory = False, recordings.in_memory
        self._arrays = [recordings[i] for i in range(len(recordings))]
        if not all(isinstance(each, np.ndarray) for each in self._arrays):
            raise InputError("window is for recordings of numbers or frames, but X is text.")
        self.lengths = np.array(list(map(len, self._arrays)))
        firsts = [np.arange(0, max(1, length - size + 1), stride or max(1, size // 2)) for length in self.lengths]
        if self.table is not None:  # a window within a gap has no row
            rows = zip(firsts, self.table.positions, strict=True)
            firsts = [own[steps.searchsorted(own + size) > steps.searchsorted(own)] for own, steps in rows]
        self.owners = np.arange(len(firsts)).repeat(list(map(len, firsts)))
        self.starts = np.concatenate(firsts)
        self.ends = np.minimum(self.starts + size, self.lengths[self.owners])

    def __len__(self) -> int:
        return len(self.starts)

    def with_label(self, index: int) -> tuple[Case, object]:
        return self._arrays[self.owners[index]][self.starts[index] : self.ends[index]], None

    def _each(self, steps: np.ndarray, summary: Callable[[np.ndarray], object]) -> np.ndarray:
        """A summary of each window's part of `steps`, which has a row for each step of one recording after another."""
        offsets = (np.cumsum(self.lengths) - self.lengths)[self.owners]
        return np.array([summary(steps[a:b]) for a, b in zip(offsets + self.starts, offsets + self.ends, strict=True)])

    def labelled(self, y: Any, numeric: bool) -> np.ndarray:
        """Each window's commonest label or mean response, from one for each step or for each recording."""
        first: Any = next(iter(y), None) if np.iterable(y) else None
        if np.ndim(first) == 0 or (numeric and len(first) != self.lengths[0]):
            return flattened(y, self.lengths, False)[self.owners]
        steps = flattened(y, self.lengths, True)
        if numeric:
            values = as_numbers(steps).reshape(steps.shape)
            sums, counts = (self._each(each, partial(np.nansum, axis=0)) for each in (values, ~np.isnan(values)))
            return sums / np.where(counts, counts, np.nan)
        codes, names = pd.factorize(steps.ravel(), use_na_sentinel=False)
        return names[self._each(codes, lambda rows: np.bincount(rows).argmax())]

    def weights(self, sample_weight: object) -> np.ndarray:
        """Each window's mean weight."""
        return self._each(row_weights(sample_weight, self.lengths, True), np.mean)

    def groups(self, of_recordings: np.ndarray | None) -> np.ndarray:
        """Each window's group. Without any, it is a stretch of time, since a window is much like its neighbours."""
        if of_recordings is not None:
            return of_recordings[self.owners]
        stretch = max(self.lengths.sum() // _STRETCHES, _FEWEST_IN_STRETCH * self.size)
        return self.owners * self.lengths.max() + self.starts // stretch

    def keys(self) -> dict[str, object]:
        """The `id` of each window's recording, and the times of its first and last row. Arrays count steps from 1."""
        ids = self._ids[self.owners]
        if self.table is None:
            return {"id": ids, "start": self.starts + 1, "end": self.ends}
        offsets = np.cumsum(self.lengths) - self.lengths
        steps = np.concatenate([offset + own for offset, own in zip(offsets, self.table.positions, strict=True)])
        first, last = (steps.searchsorted(offsets[self.owners] + each) for each in (self.starts, self.ends))
        times = self.table.times[0].append(self.table.times[1:])
        return {"id": ids, "start": times[first], "end": times[last - 1]}
