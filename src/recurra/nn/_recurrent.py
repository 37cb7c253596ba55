"""`RNN`, `LSTM` and `GRU`: stacks of recurrent layers that stand in for `torch.nn`'s."""

from typing import Any, NoReturn, Unpack

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.types import Device

from recurra.kernels import _autograd, _backend
from recurra.kernels._spec import (
    ALL_KEPT,
    Call,
    ShapeError,
    Spec,
    Weights,
    as_lengths,
    by_part,
    part_specs,
    require_shape,
)
from recurra.nn import _packed
from recurra.nn._equations import unroll, unroll_stack
from recurra.nn._loops import is_dynamic
from recurra.nn._options import NOT_SCRIPTABLE, Keywords, Options, State, gather_weights, require_like, split_state
from recurra.nn._padding import Lengths, fill_padding


class _Stack(nn.RNNBase):
    """PyTorch's base class gives the arguments and parameters; this runs them.

    Args:
        learn_initial_state: Start from the parameters `initial_h` (and `initial_c`) when a call
            gives no state.
        keywords: `layer_norm`, `recurrent_dropout` and the rest of `Options`.
    """

    options: Options
    _cell: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        learn_initial_state: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        options = Options(self._cell, **keywords)
        if proj_size and self._cell != "lstm":
            raise ValueError("proj_size is for an LSTM, not for an RNN or a GRU.")
        mode = self._cell.upper() if self._cell != "rnn" else "RNN_RELU" if options.activation == "relu" else "RNN_TANH"
        arguments = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size
        nn.RNNBase.__init__(self, mode, *arguments, device=device, dtype=dtype)
        self._configure(options, learn_initial_state)
        self.reset_parameters()

    def _configure(self, options: Options, learn_initial_state: bool = False) -> None:
        """Turn what `RNNBase` has set up into a layer with these options."""
        self.options, self.learn_initial_state = options, learn_initial_state
        directions = ("", "_reverse") if self.bidirectional else ("",)
        output = self.proj_size or self.hidden_size
        first = options.spec(self.input_size, self.hidden_size, self.proj_size)
        self._specs = part_specs(first, self.num_layers, len(directions))
        self._names = [options.adapt(self, f"_l{i}{end}") for i in range(self.num_layers) for end in directions]
        self._all_weights = [[name for name in names if name] for names in self._names]
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()
        if learn_initial_state:
            like = self._weights()[0].hh
            self.initial_h = nn.Parameter(like.new_zeros(len(self._names), output))
            if self._cell == "lstm":
                self.initial_c = nn.Parameter(like.new_zeros(len(self._names), self.hidden_size))

    def _weights(self) -> list[Weights]:
        return by_part(gather_weights(self, self._names))

    def reset_parameters(self) -> None:
        if hasattr(self, "options"):  # RNNBase's constructor calls this too early
            for weights in self._weights():
                self.options.initialise(weights, self.hidden_size)
            for name in ("initial_h", "initial_c"):
                if hasattr(self, name):
                    nn.init.zeros_(getattr(self, name))

    def flatten_parameters(self) -> None:
        if hasattr(self, "options") and self.options.builtin:  # cuDNN knows no other layout
            super().flatten_parameters()

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(NOT_SCRIPTABLE)

    def extra_repr(self) -> str:
        return super().extra_repr() + self.options.describe() + ", learn_initial_state=True" * self.learn_initial_state

    def forward(
        self,
        input: Tensor | PackedSequence,
        state: State | None = None,
        lengths: Lengths = None,
        hx: State | None = None,
    ) -> tuple[Any, Any]:
        """Run the stack over a batch of sequences.

        Args:
            input: `(time, batch, input_size)`, or `(batch, time, input_size)` with `batch_first`;
                `(time, input_size)` for one sequence; or a `PackedSequence`.
            state: `h` of shape `(layers * directions, batch, width)`, or `(h, c)` for an LSTM.
                `hx` is `torch.nn`'s name for it.
            lengths: `(batch,)`. Steps past a row's length are never read, and their output is zero.

        Returns:
            The last layer's output at every step, and the state at each row's own end.
        """
        if hx is not None:
            if state is not None:
                raise TypeError("Give the initial state once, as `state` or as `hx`.")
            state = hx
        h, c = (None, None) if state is None else split_state(self._cell, state)
        y: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ShapeError("A PackedSequence has its own lengths: leave `lengths` out.")
            require_shape("packed input", input.data, (len(input.data), self.input_size))
            x, lengths, positions = _packed.unpack(input)
            padded, h, c = self._run(x, h, c, lengths, batch_first=False)
            y = _packed.repack(padded, positions, input)
        elif not isinstance(input, Tensor) or input.dim() not in (2, 3) or input.shape[-1] != self.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            got = tuple(input.shape) if isinstance(input, Tensor) else type(input).__name__
            raise ShapeError(
                f"Expected a tensor of shape ({axes}, {self.input_size}) or (time, {self.input_size}), got {got}."
            )
        elif input.dim() == 3:
            y, h, c = self._run(input, h, c, lengths, self.batch_first)
        else:
            if state is not None:
                self._check_state(h, c)
            lengths = None if lengths is None else torch.atleast_1d(torch.as_tensor(lengths))
            h, c = (part if part is None else part[:, None] for part in (h, c))
            batched, h, c = self._run(input[:, None], h, c, lengths, False)
            y, h, c = batched[:, 0], h[:, 0], c if c is None else c[:, 0]
        return y, h if c is None else (h, c)

    def _check_state(self, h: Tensor | None, c: Tensor | None, *batch: int) -> None:
        require_shape("state h", h, (len(self._names), *batch, self.proj_size or self.hidden_size))
        if self._cell == "lstm":
            require_shape("state c", c, (len(self._names), *batch, self.hidden_size))

    def _run(
        self, x: Tensor, h: Tensor | None, c: Tensor | None, lengths: Lengths, batch_first: bool
    ) -> _autograd.Result:
        steps, batch, _ = x.shape
        if batch_first:
            steps, batch = batch, steps
        if not steps:
            raise ShapeError(f"Expected input with at least one step, got shape {tuple(x.shape)}.")
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            return self._run_outside_autocast(x, h, c, lengths, batch_first)
        flat = gather_weights(self, self._names)
        first = flat[0]
        choice = _backend.forced()
        variant = _autograd.usable_variant(choice, self._specs[0], x, first)
        in_one_call = variant is not None and variant != _backend.TRITON

        require_like("input", x, first)
        if h is not None or c is not None:
            # One step of a stream takes about as long as these checks, and the kernel's caller repeats them.
            if not (in_one_call and type(h) is Tensor and (type(c) is Tensor or self._cell != "lstm")):
                self._check_state(h, c, batch)
                for name, part in (("state h", h), ("state c", c)):
                    if part is not None:
                        require_like(name, part, first)
        elif self.learn_initial_state:
            h = self.initial_h[:, None].expand(-1, batch, -1)
            c = self.initial_c[:, None].expand(-1, batch, -1) if self._cell == "lstm" else None
        if lengths is not None:
            lengths = as_lengths(lengths, batch, steps).cpu()
        masks = None
        if self.training and self.options.recurrent_dropout:
            masks = self.options.draw_mask(first, len(self._names) * batch, self.proj_size or self.hidden_size)
        dropout = self.dropout if self.training and self.num_layers > 1 else 0

        if variant is not None and in_one_call:
            kept = round((1 - dropout) * ALL_KEPT) if dropout else ALL_KEPT
            call = Call(
                variant, _autograd.threads(), int(batch_first), 1, int(self.bidirectional), self.num_layers, kept
            )
            return _autograd.run(unroll_stack, self._specs[0], call, x, h, c, lengths, masks, flat)
        weights = by_part(flat)
        cudnn_or_no_kernel = choice != "reference" if variant is None else x.is_cuda
        packable = lengths is None or (x.is_cuda and batch)
        if cudnn_or_no_kernel and packable and masks is None and self._suits_builtin(x.dtype, steps):
            return self._run_builtin(x, h, c, weights, lengths, batch_first)
        directions = [False, True] if self.bidirectional else [False]
        drop = (lambda y, _: F.dropout(y, dropout)) if dropout else None
        run_part = unroll if variant is None else _run_on_triton
        return unroll_stack(self._specs, weights, x, h, c, lengths, masks, batch_first, directions, drop, run_part)

    def _run_outside_autocast(
        self, x: Tensor, h: Tensor | None, c: Tensor | None, lengths: Lengths, batch_first: bool
    ) -> _autograd.Result:
        """Run in the weights' own precision, which the kernel can take, and return results in the input's."""
        with torch.autocast("cpu", enabled=False):
            dtype = next(self.parameters()).dtype
            given = [t.to(dtype) if isinstance(t, Tensor) and t.is_floating_point() else t for t in (x, h, c)]
            y, h, c = self._run(*given, lengths, batch_first)  # type: ignore[call-arg, arg-type]
        return y.to(x.dtype), h.to(x.dtype), None if c is None else c.to(x.dtype)

    def _suits_builtin(self, dtype: torch.dtype, steps: int) -> bool:
        if not self.options.builtin or _autograd.is_transformed():  # PyTorch's operators have no rules for transforms
            return False
        if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            # ONNX has no projection, and its runtime has recurrent operators for float32 alone.
            return not self.proj_size and dtype == torch.float32
        # They cannot be compiled, and an export fixes their number of steps.
        return not torch.compiler.is_compiling() or (_autograd.is_exporting() and not is_dynamic(steps))

    def _run_builtin(
        self,
        x: Tensor,
        h: Tensor | None,
        c: Tensor | None,
        weights: list[Weights],
        lengths: Tensor | None,
        batch_first: bool,
    ) -> _autograd.Result:
        """`torch.nn`'s operator: it is cuDNN on a GPU, beats a loop elsewhere, and exporters know it."""
        batch, steps = x.shape[:2] if batch_first else x.shape[1::-1]
        if h is None:
            h = x.new_zeros(len(weights), batch, self.proj_size or self.hidden_size)
            c = x.new_zeros(len(weights), batch, self.hidden_size) if self._cell == "lstm" else None
        flat = [weight for layer in weights for weight in layer if weight is not None]
        operator = getattr(torch, str(self.options.builtin))
        settings = flat, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if lengths is None or lengths.min() == steps:
            y, h, *rest = operator(x, h if c is None else (h, c), *settings, batch_first)
            return y, h, rest[0] if rest else None
        # Packing takes no empty row, so one reads a step of zeros, and its results are thrown away.
        x, states = fill_padding(x if batch_first else x.transpose(0, 1), lengths), [h] if c is None else [h, c]
        packed = pack_padded_sequence(x, lengths.clamp(min=1), batch_first=True, enforce_sorted=False)
        starts = [state[:, packed.sorted_indices] for state in states]
        y, *ends = operator(packed.data, packed.batch_sizes, starts[0] if c is None else starts, *settings)
        y = fill_padding(pad_packed_sequence(packed._replace(data=y), True, total_length=steps)[0], lengths)
        read = (lengths > 0).to(x.device)[:, None]
        h, *rest = (end[:, packed.unsorted_indices].where(read, old) for end, old in zip(ends, states, strict=True))
        return y if batch_first else y.transpose(0, 1), h, rest[0] if rest else None


def _run_on_triton(
    spec: Spec,
    weights: Weights,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    batch_first: bool,
    reverse: bool,
) -> _autograd.Result:
    """`unroll` on the Triton kernel, which takes one layer in one direction."""
    call = Call(_backend.TRITON, 1, batch_first, int(not reverse), int(reverse))
    return _autograd.run(unroll_stack, spec, call, x, h, c, lengths, mask, weights)


class RNN(_Stack, nn.RNN):  # type: ignore[misc]
    """An Elman network: `h' = f(W_ih x + b_ih + W_hh h + b_hh)`.

    It takes `torch.nn.RNN`'s arguments, `learn_initial_state`, and the options that docs/layers.md lists.
    `nonlinearity` is `torch.nn`'s name for `activation`, and may also be "softsign".
    """

    _cell = "rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        learn_initial_state: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        self.nonlinearity = keywords.setdefault("activation", nonlinearity)
        arguments = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(*arguments, device, dtype, learn_initial_state=learn_initial_state, **keywords)


class LSTM(_Stack, nn.LSTM):  # type: ignore[misc]
    """Long short-term memory, with gates in the order i, f, g, o::

        i, f, o = sigma(W_i* x + b_i* + W_h* h + b_h*)
        g       = act(W_ig x + b_ig + W_hg h + b_hg)
        c'      = f c + i g
        h'      = o act(c')

    It takes `torch.nn.LSTM`'s arguments, `learn_initial_state`, and the options that docs/layers.md lists.
    """

    _cell = "lstm"


class GRU(_Stack, nn.GRU):  # type: ignore[misc]
    """A gated recurrent unit, with gates in the order r, z, n::

        r, z = sigma(W_i* x + b_i* + W_h* h + b_h*)
        n    = act(W_in x + b_in + r (W_hn h + b_hn))      # reset_after=False: W_hn (r h) + b_hn
        h'   = (1 - z) n + z h

    It takes `torch.nn.GRU`'s arguments, `learn_initial_state`, and the options that docs/layers.md lists.
    """

    _cell = "gru"
