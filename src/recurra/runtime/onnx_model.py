"""Builds an ONNX model, with a dynamic batch and time, from the PyTorch functions that define a model.

The functions may not branch on a value or on the size of the batch. They must read a dynamic size as `x.shape[0]`,
since `len(x)` and `int(...)` are traced as constants. Each model is run once in ONNX Runtime, at other sizes than it
was traced at, and is refused unless it gives what the functions give.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, helper
from torch import Tensor

from recurra import __version__
from recurra.errors import InputError
from recurra.runtime.onnx_labels import OPSET_WITH_PATTERNS, Coder, Matching
from recurra.runtime.tracing import OPSET, Tracer, describe

Tensors = dict[str, Tensor]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
Head = Callable[[Tensors, Tensors], Tensors]
Time = Literal["steps", "ahead", "none"]

_AXES = {"none": ["batch"], "steps": ["batch", "time"], "ahead": ["batch", "time_and_horizon"]}
_TOLERANCE = 1e-3  # of an output's largest value: far above float32 rounding, and far below a wrongly traced size


@dataclass(frozen=True)
class Input:
    """One input of a model.

    Attributes:
        shape: Its sizes after the axes of batch and time.
        time: "steps" for `(batch, time)`, "ahead" for `(batch, time + horizon)`, or "none" for `(batch,)`.
        vocabulary: If given, the model takes strings. The functions get their positions in it as `dtype`, counted
            from 1, and 0 for any other string.
        matching: Which other spellings count as a string of the vocabulary.
    """

    dtype: torch.dtype = torch.float64
    shape: tuple[int, ...] = ()
    time: Time = "steps"
    vocabulary: Sequence[str] | None = None
    matching: Matching = "token"

    def example(self, batch: int, steps: int, horizon: int) -> Tensor:
        """Random values that any model can take. Other integers than labels are 0 or 1, as they may be positions."""
        time = {"none": (), "steps": (steps,), "ahead": (steps + horizon,)}[self.time]
        size, generator = (batch, *time, *self.shape), torch.Generator().manual_seed(0)
        if self.vocabulary is None and self.dtype.is_floating_point:
            return 1 + torch.rand(size, generator=generator, dtype=torch.float32).to(self.dtype)  # sums are exact
        codes = 2 if self.vocabulary is None else len(self.vocabulary) + 1
        if self.matching == "label" and self.vocabulary and not self.vocabulary[-1]:
            codes -= 1  # a last "" marks a list as incomplete, and is no label
        return torch.randint(codes, size, generator=generator).to(self.dtype)


def stepwise_model(
    inputs: Mapping[str, Input],
    blank: Tensors,
    step: Step,
    head: Head | None = None,
    horizon: int = 0,
    about: Mapping[str, object] | None = None,
) -> ModelProto:
    """A model that carries a state over any number of steps, and then computes outputs from it.

    Each entry of the state that is not empty is an input `state.KEY` and an output `next.KEY`.

    Args:
        blank: The state of one series, without an axis of batch. It gives the shapes and types.
        step: Takes the state and one step of the inputs, as `(batch, 1, ...)`, with those that have no time. It
            returns the next state, in the same shapes, and any outputs at that step, as `(batch, 1, ...)`.
        head: Takes the final state, and the last `horizon` steps of the "ahead" inputs with those that have no time.
            It returns more outputs.
        about: Metadata. Each value is stored as JSON.
    """
    layout = _StateLayout(blank)
    keys = layout.keys
    timed = [name for name, each in inputs.items() if each.time != "none"]
    fixed = [name for name, each in inputs.items() if each.time == "none"]
    ahead = [name for name in timed if inputs[name].time == "ahead"]

    def split(*values: Tensor) -> list[Tensor]:
        """The steps of each input that has time, and then the horizon of each that goes on ahead."""
        given, end = dict(zip(timed, values, strict=True)), -horizon or None
        steps = [given[name][:, :end] if name in ahead else given[name] for name in timed]
        return steps + [given[name][:, end:] if horizon else given[name][:, :0] for name in ahead]

    def advance(*values: Tensor) -> tuple[list[Tensor], Tensors]:
        given = dict(zip(timed + fixed, values[len(keys) :], strict=True))
        state, outputs = step(layout.read(values), given | {name: given[name][:, None] for name in timed})
        return [state[key] for key in keys], {name: output[:, 0] for name, output in outputs.items()}

    def body(*values: Tensor) -> list[Tensor]:
        state, outputs = advance(*values)
        return [*state, *outputs.values()]

    def finish(*values: Tensor) -> Tensors:
        return head(layout.read(values), dict(zip(ahead + fixed, values[len(keys) :], strict=True))) if head else {}

    def run(given: Tensors) -> tuple[Tensors, Tensors, Tensors]:
        """What the model computes: the outputs of the head, those at each step, and the final state."""
        parts, constants = split(*(given[name] for name in timed)), [given[name] for name in fixed]
        state, emitted = [given[name] for name in layout.names], []
        for now in zip(*(part.unbind(1) for part in parts[: len(timed)]), strict=True):
            state, outputs = advance(*state, *now, *constants)
            emitted.append(outputs)
        stacked = {name: torch.stack([outputs[name] for outputs in emitted], dim=1) for name in emitted[0]}
        after = {f"next.{key}": value for key, value in zip(keys, state, strict=True)}
        return finish(*state, *parts[len(timed) :], *constants), stacked, after

    with _exporting():
        given, other = layout.examples(inputs, 2, 1, horizon), layout.examples(inputs, 3, 4, horizon)
        final, stacked, after = run(other)
        graph = _Graph(inputs, given)
        nodes, names = graph.trace(split, graph.values(timed), timed=graph.values(timed))
        parts = list(zip(names, split(*(given[name] for name in timed)), strict=True))
        state, constants = graph.values(layout.names), graph.values(fixed)
        nodes.append(graph.loop(body, state, dict(parts[: len(timed)]), constants, [*after, *stacked]))
        graph.nodes += nodes
        if final:
            arguments = dict(zip(after, state.values(), strict=True)) | dict(parts[len(timed) :]) | constants
            graph.emit(finish, arguments, list(final))
        return graph.checked(other, final | stacked | after, list(stacked), about or {})


def chunk_model(
    inputs: Mapping[str, Input],
    blank: Tensors,
    function: Step,
    stepwise: Sequence[str] = (),
    steps: int = 16,
    about: Mapping[str, object] | None = None,
) -> ModelProto:
    """A model that reads a chunk of any length in one pass. With no state, a chunk is a whole sequence.

    Args:
        blank: As for `stepwise_model`. It may have no entries.
        function: From the state and the inputs to the next state and the outputs. It is traced with a dynamic time,
            so it may loop over the steps only in a recurrent layer.
        stepwise: The outputs that have time as their second axis.
        steps: A length that `function` can take. It is traced on one step fewer.
    """
    layout = _StateLayout(blank)

    def run(*values: Tensor) -> Tensors:
        state, outputs = function(layout.read(values), dict(zip(inputs, values[len(layout.keys) :], strict=True)))
        return outputs | {f"next.{key}": state[key] for key in layout.keys}

    with _exporting():
        given, other = layout.examples(inputs, 2, max(steps - 1, 2)), layout.examples(inputs, 3, max(steps, 3))
        names, graph = [*layout.names, *inputs], _Graph(inputs, given)
        expected = run(*(other[name] for name in names))
        timed = [graph.codes.get(name, name) for name, each in inputs.items() if each.time != "none"]
        graph.emit(run, graph.values(names), list(expected), timed)
        return graph.checked(other, expected, stepwise, about or {})


class _StateLayout:
    """The entries of a state that are inputs and outputs of a model, which are those that are not empty."""

    def __init__(self, blank: Tensors) -> None:
        self.blank, self.keys = blank, [key for key, row in blank.items() if row.numel()]
        self.names = [f"state.{key}" for key in self.keys]

    def examples(self, inputs: Mapping[str, Input], batch: int, steps: int, horizon: int = 0) -> Tensors:
        """A value for each of `inputs`, and the blank state."""
        rows = (self.blank[key].expand(batch, *self.blank[key].shape).clone() for key in self.keys)
        given = {name: each.example(batch, steps, horizon) for name, each in inputs.items()}
        return given | dict(zip(self.names, rows, strict=True))

    def read(self, values: Sequence[Tensor]) -> Tensors:
        """The state, with its empty entries, from the first of these values."""
        given = dict(zip(self.keys, values, strict=False))
        return {
            key: given[key] if key in given else row.new_zeros(values[0].shape[0], *row.shape)
            for key, row in self.blank.items()
        }


@contextmanager
def _exporting() -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot export this model to ONNX: {error}") from error


class _Graph(Tracer):
    """The outermost graph. It starts with its inputs and the nodes that turn strings into codes."""

    def __init__(self, inputs: Mapping[str, Input], examples: Tensors) -> None:
        super().__init__()
        self.examples, self.codes = examples, dict[str, str]()
        self.vocabularies = {name: each.vocabulary for name, each in inputs.items() if each.vocabulary is not None}
        self.inputs = [
            describe(name, example, _AXES[inputs[name].time if name in inputs else "none"])
            for name, example in examples.items()
        ]
        self.nodes = []
        for value in (value for value in self.inputs if value.name in self.vocabularies):
            kind = value.type.tensor_type
            coder = Coder(self, value.name)
            labels = self.vocabularies[value.name]
            self.codes[value.name] = coder.codes(labels, inputs[value.name].matching, kind.elem_type)
            self.nodes += coder.nodes
            kind.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(object))

    def values(self, names: Sequence[str]) -> Tensors:
        """The examples of these inputs, under the names of the values that the functions read."""
        return {self.codes.get(name, name): self.examples[name] for name in names}

    def emit(
        self, function: Callable[..., Tensors], arguments: Tensors, outputs: list[str], timed: Sequence[str] = ()
    ) -> None:
        """Add the nodes that compute these outputs."""
        nodes, results = self.trace(lambda *values: list(function(*values).values()), arguments, timed)
        self.nodes += nodes + [self.node("Identity", [a], [b]) for a, b in zip(results, outputs, strict=True)]

    def checked(
        self, given: Tensors, expected: Tensors, stepwise: Sequence[str], about: Mapping[str, object]
    ) -> ModelProto:
        """The model, once ONNX Runtime has computed the `expected` outputs from the `given` inputs."""
        outputs = [describe(name, x, _AXES["steps" if name in stepwise else "none"]) for name, x in expected.items()]
        opset = OPSET_WITH_PATTERNS if any(node.op_type == "RegexFullMatch" for node in self.nodes) else OPSET
        model = helper.make_model(
            helper.make_graph(self.nodes, "recurra", self.inputs, outputs, list(self.constants.values())),
            opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 2)],
            ir_version=8 if opset == OPSET else 9,
            producer_name="recurra",
            producer_version=__version__,
        )
        helper.set_model_props(model, {key: json.dumps(value, default=str) for key, value in about.items()})
        feed = {name: x.numpy() for name, x in given.items()}
        for name, labels in self.vocabularies.items():
            unknown = max(labels, key=len, default="") + "?"
            feed[name] = np.array([unknown, *labels], object)[feed[name].astype(np.int64)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # its errors are raised, so it need not log
        try:
            found = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
        except Exception as error:  # its errors have no base class of their own
            raise InputError(f"ONNX Runtime cannot run this model at any batch size and length: {error}") from error
        for (name, tensor), array in zip(expected.items(), found, strict=True):
            wanted = tensor.double().numpy()
            tolerance = _TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=_TOLERANCE)
            if array.shape != wanted.shape or not np.allclose(array, wanted, 0, tolerance, equal_nan=True):
                raise InputError(
                    f"This model cannot be exported: in ONNX, its output '{name}' differs from PyTorch's. Does a "
                    "module loop over the steps, or branch on a value or a size?"
                )
        return model
