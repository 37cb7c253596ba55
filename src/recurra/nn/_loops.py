"""Loops over time that stay loops in a trace or an export, where Python's own would fix the number of steps.

Each takes the arguments of `_equations.scan` and has its results.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from recurra.kernels._autograd import is_exporting

Results = tuple[list[Tensor], Tensor]


class Body:
    """One turn of a loop. From the state and one step of each sequence, it gives the next state and an output.

    Args:
        function: Takes those two lists and then `constants`, which are all the other tensors that it reads.
    """

    def __init__(
        self, function: Callable[[list[Tensor], list[Tensor], list[Tensor]], Results], constants: list[Tensor]
    ) -> None:
        self.function = function
        self.constants = constants

    def __call__(self, state: list[Tensor], now: list[Tensor]) -> Results:
        return self.function(state, now, self.constants)


def is_dynamic(size: int) -> bool:
    """Whether `torch.export` has been told that this size of a tensor varies."""
    if not is_exporting():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return not has_static_value(size)


def exported_loop(body: Body, state: list[Tensor], sequences: list[Tensor], reverse: bool) -> Results:
    """For `torch.export`."""
    # The public `torch.while_loop` cannot collect outputs without copying all of them at each step.
    from torch._higher_order_ops import scan

    def turn(state: list[Tensor], now: list[Tensor]) -> Results:
        after, output = body(state, now)
        return after, output.clone()  # no two results may be the same tensor

    state = [part.clone(memory_format=torch.contiguous_format) for part in state]
    state, outputs = scan(turn, state, [sequence.transpose(0, 1) for sequence in sequences], reverse=reverse)
    return state, outputs.transpose(0, 1)


def traced_loop(body: Body, state: list[Tensor], sequences: list[Tensor], reverse: bool) -> Results:
    """For `torch.jit.trace` and the ONNX exporter that uses it: a loop in TorchScript around a trace of the body."""
    with ThreadPoolExecutor(1) as other_thread:  # a thread can record only one trace at a time
        turn, widths = other_thread.submit(_traced_turn, body, state, sequences).result()

    def loop(joined: Tensor, times: Tensor, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = []
        for i in range(times.size(0)):
            joined, output = turn(joined, times[i], tensors)
            outputs.append(output)
        return joined, torch.stack(outputs, dim=1)

    times = torch.arange(sequences[0].shape[1], device=sequences[0].device)[:, None]
    times = times.flip(0) if reverse else times
    joined, outputs = torch.jit.script(loop)(torch.cat(state, dim=1), times, [*sequences, *body.constants])
    return list(joined.split(widths, dim=1)), outputs.flip(1) if reverse else outputs


def _traced_turn(body: Body, state: list[Tensor], sequences: list[Tensor]) -> tuple[Callable, list[int]]:
    """A trace of the body on a state that is joined into one tensor, and the widths of that state's parts."""
    widths = [part.shape[1] for part in state]

    def turn(joined: Tensor, time: Tensor, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        now = [sequence.index_select(1, time)[:, 0] for sequence in tensors[: len(sequences)]]
        after, output = body.function(list(joined.split(widths, dim=1)), now, tensors[len(sequences) :])
        return torch.cat(after, dim=1), output

    with torch.no_grad():
        first = sequences[0].new_zeros(1, dtype=torch.int64)
        examples = torch.cat(state, dim=1), first, [tensor.detach() for tensor in (*sequences, *body.constants)]
        return torch.jit.trace(turn, examples, check_trace=False), widths
