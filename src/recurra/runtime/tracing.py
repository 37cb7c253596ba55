"""Traces a PyTorch function into ONNX nodes.

It uses PyTorch's TorchScript exporter. The newer one, built on `torch.export`, takes seconds for a single step of a
small network where this takes a fraction of one, needs two more packages, and cannot export a loop over a dynamic time
axis either. So loops are ours: the body of a loop is traced once, on one step, and put in an ONNX `Scan`.
"""

import hashlib
import io
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from itertools import count
from types import FunctionType
from typing import Any

import onnx
import torch
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from recurra.nn._equations import Body, scan
from recurra.runtime.portable import EQUIVALENTS

OPSET = 18  # the first with every operator that the layers need, and well within what ONNX Runtime 1.20 reads

Function = Callable[..., Sequence[Tensor]]
Loop = tuple[Body, list[Tensor], list[Tensor], bool]  # the arguments of `scan`


def describe(name: str, example: Tensor, dynamic: Sequence[str | None] = (None,)) -> ValueInfoProto:
    """The type and shape of a value like `example`, whose first axes have these names in place of sizes."""
    kind = helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, [*dynamic, *example.shape[len(dynamic) :]])


class Tracer:
    """Makes the nodes of one model. Each has a name of its own, and equal constants are stored once.

    Attributes:
        constants: The weights and other constants so far, which belong in the outermost graph.
    """

    def __init__(self) -> None:
        self.constants: dict[bytes, TensorProto] = {}
        self._numbers = count()

    def name(self) -> str:
        """A name that nothing in the model has yet."""
        return f"_{next(self._numbers)}"

    def node(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> NodeProto:
        return helper.make_node(operator, inputs, outputs, self.name(), **attributes)

    def trace(
        self, function: Function, inputs: Mapping[str, Tensor], timed: Container[str] = ()
    ) -> tuple[list[NodeProto], list[str]]:
        """The nodes that compute `function` of the named values, and the names of its results.

        Args:
            inputs: An example of each argument. Its first axis is the batch, whose size is dynamic.
            timed: The arguments whose second axis is dynamic too.
        """
        module, file = _Traced(function), io.BytesIO()
        names = [f"input{i}" for i in range(len(inputs))]
        examples = tuple(example.clone() for example in inputs.values())
        dynamic = {name: [0, 1] if given in timed else [0] for name, given in zip(names, inputs, strict=True)}
        with warnings.catch_warnings(action="ignore"):  # of its own deprecation, and of each check of a shape
            torch.onnx.export(
                module,
                examples,
                file,  # type: ignore[arg-type]
                input_names=names,
                dynamic_axes=dynamic,
                opset_version=OPSET,
                dynamo=False,
                autograd_inlining=False,
            )
        graph, renamed = onnx.load_from_string(file.getvalue()).graph, dict(zip(names, inputs, strict=True))
        return self._adopt(graph, renamed, module.loops), [renamed[output.name] for output in graph.output]

    def _adopt(self, graph: GraphProto, renamed: dict[str, str], loops: list[Loop]) -> list[NodeProto]:
        """The nodes of an exported graph under this model's names, which are added to `renamed`."""
        renamed[""] = ""  # an optional input that is left out
        renamed |= {tensor.name: self.constant(tensor) for tensor in graph.initializer}
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                renamed[node.output[0]] = self.constant(node.attribute[0].t)
                continue
            renamed |= {name: self.name() for name in node.output if name}
            inputs, outputs = ([renamed[name] for name in names] for names in (node.input, node.output))
            if node.domain == "recurra":
                nodes.append(self._scan(loops[node.attribute[0].i], inputs, outputs))
                continue
            for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                renamed |= {value.name: self.name() for value in inner.input}
                own = self._adopt(inner, renamed, loops)
                own += [self.node("Identity", [renamed[value.name]], [self.name()]) for value in inner.output]
                for value in inner.input:
                    value.name = renamed[value.name]
                for value, last in zip(inner.output, own[-len(inner.output) :], strict=True):
                    value.name = last.output[0]
                inner.CopyFrom(helper.make_graph(own, self.name(), inner.input, inner.output))
            nodes.append(self.node(node.op_type, inputs, outputs))
            nodes[-1].attribute.extend(node.attribute)
        return nodes

    def constant(self, tensor: TensorProto) -> str:
        """The name of a constant with this value."""
        tensor.name = ""
        key = hashlib.sha256(tensor.SerializeToString()).digest()
        tensor.name = self.name()
        return self.constants.setdefault(key, tensor).name

    def loop(
        self,
        body: Function,
        state: Mapping[str, Tensor],
        sequences: Mapping[str, Tensor],
        fixed: Mapping[str, Tensor],
        outputs: Sequence[str],
        reverse: bool = False,
    ) -> NodeProto:
        """A `Scan` along the second axis of the named `sequences`.

        Args:
            body: Takes the state, one step of each sequence without its axis of time, and the `fixed` values. It
                returns the next state and then its outputs at that step.
            outputs: Names for the final state and then for the outputs at all steps.
        """
        own = {self.name(): x for x in (*state.values(), *(sequence[:, 0] for sequence in sequences.values()))}
        nodes, results = self.trace(body, own | dict(fixed))
        copies = [self.node("Identity", [name], [self.name()]) for name in results]
        examples = body(*own.values(), *fixed.values())
        graph = helper.make_graph(
            nodes + copies,
            self.name(),
            [describe(name, example) for name, example in own.items()],
            [describe(copy.output[0], example) for copy, example in zip(copies, examples, strict=True)],
        )
        layout = {"scan_input_axes": [1] * len(sequences), "scan_input_directions": [int(reverse)] * len(sequences)}
        if emitted := len(outputs) - len(state):
            layout |= {"scan_output_axes": [1] * emitted, "scan_output_directions": [int(reverse)] * emitted}
        return self.node("Scan", [*state, *sequences], outputs, body=graph, num_scan_inputs=len(sequences), **layout)

    def _scan(self, loop: Loop, inputs: list[str], outputs: list[str]) -> NodeProto:
        """The node for a call of the layers' `scan`."""
        body, state, sequences, reverse = loop

        def flat(*values: Tensor) -> list[Tensor]:
            after, output = body(list(values[: len(state)]), list(values[len(state) :]))
            return [*after, output]

        own = [self.name() for _ in inputs]  # one value may be given twice, as zeros are for h and c
        starts, steps = dict(zip(own, state, strict=False)), dict(zip(own[len(state) :], sequences, strict=True))
        node = self.loop(flat, starts, steps, {}, outputs, reverse)
        node.input[:] = inputs
        return node


class _Traced(torch.nn.Module):
    """A function as the module that the exporter asks for. `loops` collects its calls of `scan`."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.run = lambda values: function(*values)  # a module would have its mode of training changed
        self.loops: list[Loop] = []

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        # The exporter turns its log on whatever `verbose` says, and would print a graph that fails.
        # C++ writes that log, and no public call reaches it.
        torch._C._jit_set_onnx_log_enabled(False)
        with _Exporting(self.loops):
            return tuple(self.run(values))


# PyTorch's attention, except that it does not hand itself to a mode whole, so the mode sees the calls inside it.
# One of them is `unflatten`, which the exporter would give fixed sizes. `torch.overrides.redispatch_function` does
# this too, but not in the oldest PyTorch that is supported.
_attention = FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


class _Exporting(TorchFunctionMode):
    """Makes constants of parameters, and swaps functions for their equivalents and each `scan` for a marker."""

    def __init__(self, loops: list[Loop]) -> None:
        super().__init__()
        self.loops = loops

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        args = _as_constants(args)
        kwargs = {name: _as_constants(value) for name, value in (kwargs or {}).items()}
        if func is F.multi_head_attention_forward:
            with self:
                return _attention(*args, **kwargs)
        if func in EQUIVALENTS:
            with suppress(TypeError):  # an equivalent takes only the usual forms of a call
                return EQUIVALENTS[func](*args, **kwargs)
        if func is not scan:
            return func(*args, **kwargs)
        _, state, sequences, _ = args
        self.loops.append(args)
        with _Exporting([]):
            after, output = args[0](state, [sequence[:, 0] for sequence in sequences])
        shapes = [list(map(int, x.shape)) for x in (*after, output)]
        shapes[-1].insert(1, int(sequences[0].shape[1]))
        *after, output = _Marker.apply(len(self.loops) - 1, shapes, *state, *sequences)
        return after, output


def _as_constants(value: Any) -> Any:
    """An argument, with plain tensors in place of any parameters in it."""
    if type(value) in (list, tuple):
        return type(value)(map(_as_constants, value))
    return value.data if isinstance(value, Tensor) and value.requires_grad else value


class _Marker(torch.autograd.Function):
    """Leaves a node that `Tracer` replaces by a loop. It returns zeros of the right shapes."""

    @staticmethod
    def forward(ctx: object, loop: int, shapes: list[list[int]], *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(values[0].new_zeros(shape) for shape in shapes)

    @staticmethod
    def symbolic(graph: Any, loop: int, shapes: list[list[int]], *values: torch.Value) -> list[torch.Value]:
        results = graph.op("recurra::Scan", *values, loop_i=loop, outputs=len(shapes))
        for result, shape in zip(results, shapes, strict=True):
            sizes = [None] * (len(shape) - 1) + shape[-1:]
            result.setType(values[0].type().with_sizes(sizes))
        return results
