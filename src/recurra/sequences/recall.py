"""What a stream remembers of a series: a state that sums up its whole history, or its latest steps."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from recurra.errors import InputError, require_counts
from recurra.networks.backbones import Custom
from recurra.sequences.predictor import SequencePredictor
from recurra.sequences.reading import in_chunks
from recurra.sequences.windows import require_no_stride
from recurra.store.slots import Arrays

STEPS_IN_CALL = 1024  # over all the series of a batch, which bounds the memory that a call takes
_MOST_KEPT = 2**28  # values, which take 2 GB


@dataclass(frozen=True)
class WholeHistory:
    """Carries the predictor's state from one chunk to the next."""

    predictor: SequencePredictor

    def blank(self) -> Arrays:
        return {key: row.numpy() for key, row in self.predictor.blank().items()}

    @torch.inference_mode()
    def advance(self, x: np.ndarray, rows: Arrays, blames: list[np.ndarray]) -> tuple[np.ndarray, Arrays]:
        """The outputs for a batch of chunks, and the new state."""
        advance = partial(self.predictor.advance, blames=blames)
        state = {key: torch.from_numpy(values) for key, values in rows.items()}
        outputs, state = in_chunks(
            advance, torch.from_numpy(x), state, STEPS_IN_CALL // len(x), self.predictor.per_step
        )
        return outputs.numpy(), {key: values.numpy() for key, values in state.items()}


@dataclass(frozen=True)
class LatestWindow:
    """Keeps the latest steps, and predicts afresh from `size` of them every `stride` steps.

    Until a window is full, it predicts from all the steps so far.
    """

    predictor: SequencePredictor
    size: int
    stride: int

    def blank(self) -> Arrays:
        encoding = self.predictor.encoding
        recent = np.zeros(
            (self.size + self.stride - 1, *encoding.shape), np.float32 if encoding.kind == "video" else float
        )
        outputs = np.zeros_like(self.predictor.each([recent[: self.size]])[0])
        return {"count": np.zeros((), np.int64), "window": recent, "outputs": outputs}

    def advance(self, x: np.ndarray, rows: Arrays, blames: list[np.ndarray]) -> tuple[np.ndarray, Arrays]:
        """The outputs for a batch of chunks, and the new state."""
        kept, count = rows["window"].shape[1], rows["count"] + x.shape[1]
        recent = np.concatenate([rows["window"], x[:, -kept:]], axis=1)[:, -kept:]
        since = (count - self.size).clip(min=0) % self.stride  # the steps since the latest window's end
        due, outputs = np.flatnonzero(since < x.shape[1]), rows["outputs"].copy()
        if len(due):
            windows = (recent[i, : kept - since[i]][-min(self.size, count[i]) :] for i in due)
            outputs[due] = self.predictor.each(windows, blames)
        return outputs, {"count": count, "window": recent, "outputs": outputs}


def recall_for(
    predictor: SequencePredictor, window: int | str | None, stride: int | None
) -> WholeHistory | LatestWindow:
    """What to remember for a `window` of so many steps. "all" and None stand for the whole history."""
    if window is not None and window != "all":
        if predictor.per_step:
            raise InputError("window is for output='sequence'. A model with an output at each step reads it all.")
        require_counts(window=window, stride=1 if stride is None else stride)
        if (int(window) + (stride or 1)) * math.prod(predictor.encoding.shape) > _MOST_KEPT:
            raise InputError(f'A window holds at most {_MOST_KEPT:,} values. Use a shorter one, or "all".')
        return LatestWindow(predictor, int(window), stride or 1)
    require_no_stride(stride)
    if not (backbone := predictor.members.first.backbone).resumable:
        reason = (
            "Your own module has no state that can be carried"
            if isinstance(backbone, Custom)
            else "A bidirectional network needs the end of a sequence first"
        )
        fix = "use predict" if predictor.per_step else "give a window"
        raise InputError(
            f"{reason}, so it cannot stream a whole history. Fit a one-way Recurrent or a WaveNet, or {fix}."
        )
    return WholeHistory(predictor)
