"""A recurrent layer for inference from NumPy, with its weights packed once."""

import numpy as np
import torch

from recurra.kernels import _backend
from recurra.kernels._spec import LSTM, ShapeError, Weights, require_shape, weight_shapes
from recurra.nn._equations import unroll
from recurra.nn._recurrent import _Stack


class Stepper:
    """A frozen copy of one layer of a `recurra.nn` LSTM, GRU or RNN.

    A call costs microseconds, since it goes through neither PyTorch nor any packing of weights.

    Args:
        index: Which layer and direction, counted as in the state. Needed if there are several.
    """

    _packed: "_backend._core.Packed | None"

    def __init__(self, layer: torch.nn.Module, index: int | None = None) -> None:
        if not isinstance(layer, _Stack) or (index is None and len(layer._specs) > 1):
            raise ShapeError("Expected a recurra.nn LSTM, GRU or RNN of one layer and one direction, or an index.")
        self.spec = spec = layer._specs[index := index or 0]
        copies = (
            w if w is None else w.detach().to("cpu", torch.float32, copy=True).contiguous()
            for w in layer._weights()[index]
        )
        self.weights, self.builtin = Weights(*copies), layer.options.builtin  # type: ignore[arg-type]
        for name, weight, shape in zip(Weights._fields, self.weights, weight_shapes(spec), strict=True):
            if weight is not None:
                require_shape(name, weight, shape)
        self.widths = (spec.projection or spec.hidden, spec.hidden)[: 1 + (spec.cell == LSTM)]
        self._start = [
            getattr(layer, name)[index, None].detach().float().cpu().numpy().copy()
            if layer.learn_initial_state
            else np.zeros((1, width), np.float32)
            for name, width in zip(("initial_h", "initial_c"), self.widths, strict=False)
        ]
        self._pack()

    def _pack(self) -> None:
        variant, self._packed = _backend.variant(_backend.forced()), None
        if variant is not None and variant != _backend.TRITON:
            addresses = [0 if weight is None else weight.data_ptr() for weight in self.weights]
            self._packed = _backend._core.Packed(variant, self.spec, addresses)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_packed": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = state
        self._pack()

    def start(self, batch: int = 1) -> np.ndarray:
        """The state before any step: `(1, batch, width)` of h, or `(2, batch, hidden)` of an LSTM's h and c."""
        state = np.zeros((len(self.widths), batch, self.spec.hidden), np.float32)
        for part, start in zip(state, self._start, strict=True):
            part[:, : start.shape[1]] = start
        return state

    def step(self, x: np.ndarray, state: np.ndarray) -> None:
        """Advance `state`, from `start`, in place, by float32 `(batch, inputs)`. The output is then `state[0]`."""
        if self._packed is not None and not self.spec.projection:
            self._packed.step(x, state)
            return
        width = self.widths[0]
        _, state[0, :, :width], c = self.run(x[:, None], state[0, :, :width], state[-1])
        state[1:] = 0 if c is None else c

    def run(
        self, x: np.ndarray, h: np.ndarray, c: np.ndarray | None = None, lengths: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The output for `(batch, time, inputs)`, and the new `(batch, width)` h and c. The given ones stay."""
        x, h = np.ascontiguousarray(x, np.float32), h.astype(np.float32, "C")
        c = c.astype(np.float32, "C") if c is not None and len(self.widths) == 2 else None
        if self._packed is None:
            h_0, c_0, ends = (
                part if part is None else torch.tensor(part) for part in (h[None], c if c is None else c[None], lengths)
            )
            y, h_n, c_n = unroll(self.spec, self.weights, torch.tensor(x), h_0, c_0, ends, None, True, False)
            return y.numpy(), h_n[0].numpy(), None if c_n is None else c_n[0].numpy()
        output = np.empty((*x.shape[:2], self.widths[0]), np.float32)
        self._packed.run(x, output, h, c, lengths, torch.get_num_threads() if len(x) > 1 else 1)
        return output, h, c
