"""Recurra's recurrent layers against PyTorch, JAX and ONNX Runtime.

    python benchmarks/layers.py --threads 1 [training] [stacks] [inference] [step] [scaling] [memory]

The process is pinned to as many cores as threads, since JAX has no thread setting.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import common
import layer_peers
import torch
from common import table
from torch.nn.utils.rnn import pack_padded_sequence

from recurra import kernels, nn
from recurra.kernels import _backend, _core

Shape = tuple[int, ...]  # batch, time, inputs, hidden
SHAPES = [(32, 56, 5, 32), (32, 168, 2, 64), (28, 26, 12, 100), (128, 96, 8, 128), (64, 100, 32, 256)]
CASES = ["LSTM", "GRU", "RNN", "LSTM, norm and dropout", "LSTM, unequal lengths"]


def in_turns(jobs: dict[str, Callable], rounds: int = 5, seconds: float = 0.08) -> dict[str, float]:
    """One thread is timed by its CPU time, which leaves out other work on its core."""
    return common.in_turns(
        jobs, rounds, seconds, time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    )


def training_step(
    layer: torch.nn.Module, run: Callable[[], torch.Tensor], x: torch.Tensor, dy: torch.Tensor
) -> Callable:
    """Forward, then the gradients of the input and of every weight."""
    leaves = [x, *layer.parameters()]
    return lambda: torch.autograd.grad(run(), leaves, dy)


def training_jobs(case: str, shape: Shape, with_jax: bool, device: str = "cpu") -> dict[str, Callable]:
    batch, steps, inputs, hidden = shape
    name = case.split(",")[0]
    x, dy = (torch.randn(steps, batch, width, device=device) for width in (inputs, hidden))
    x.requires_grad_()
    lengths = torch.randint(steps // 3, steps + 1, (batch,)) if "lengths" in case else None
    options = {"layer_norm": True, "recurrent_dropout": 0.2} if "norm" in case else {}
    ours = getattr(nn, name)(inputs, hidden, **options).to(device)
    theirs = getattr(torch.nn, name)(inputs, hidden).to(device)
    jobs = {"ours": training_step(ours, lambda: ours(x, lengths=lengths)[0], x, dy)}
    if options:
        plain = nn.LSTM(inputs, hidden).to(device)
        jobs["plain"] = training_step(plain, lambda: plain(x)[0], x, dy)
        jobs["torch"] = training_step(ours, lambda: layer_peers.norm_loop(ours, x), x, dy)
    elif lengths is not None:  # packed beforehand: PyTorch is not charged for that
        packed = pack_padded_sequence(x.detach(), lengths, enforce_sorted=False)
        packed_dy = pack_padded_sequence(dy, lengths, enforce_sorted=False).data
        jobs["torch"] = training_step(theirs, lambda: theirs(packed)[0].data, packed.data.requires_grad_(), packed_dy)
    else:
        jobs["torch"] = training_step(theirs, lambda: theirs(x)[0], x, dy)
    if with_jax:
        jobs["jax"] = layer_peers.jax_training(ours, x, dy, lengths)
    return jobs


def ratios(label: str, values: list[float]) -> list[str]:
    return [label, *(f"{value:.2f}" for value in values), f"**{geometric_mean(values):.2f}**"]


def training(args: argparse.Namespace) -> Iterator[list[str]]:
    """Forward plus backward: the peer's time over ours"""
    variant = _backend.variant(_backend.forced())
    peak = _core.spin(variant, 10**6) / in_turns({"spin": lambda: _core.spin(variant, 10**6)})["spin"]
    for case in args.case or CASES:
        times = [in_turns(training_jobs(case, shape, not args.no_jax)) for shape in args.shape]
        for peer, label in (("torch", "PyTorch"), ("jax", "JAX")):
            if peer in times[0]:
                yield ratios(f"{case}: against {label}", [t[peer] / t["ours"] for t in times])
        if "plain" in times[0]:
            yield ratios(f"{case}: time over our plain LSTM's", [t["ours"] / t["plain"] for t in times])
        if gates := {"LSTM": 4, "GRU": 3, "RNN": 1}.get(case):
            rates = [
                6 * b * s * gates * h * (f + h) / t["ours"] for (b, s, f, h), t in zip(args.shape, times, strict=True)
            ]
            shares = (f"{rate / 1e9:.0f} ({rate / peak / args.threads:.0%})" for rate in rates)
            yield [f"{case}: GFLOP/s (share of {args.threads} x {peak / 1e9:.0f})", *shares, ""]


def stacks(args: argparse.Namespace) -> Iterator[list[str]]:
    """Forward plus backward of two LSTM layers: PyTorch's time over ours"""
    for options in ({}, {"dropout": 0.2}, {"bidirectional": True}):
        values = []
        for batch, steps, inputs, hidden in args.shape:
            x, jobs = torch.randn(steps, batch, inputs, requires_grad=True), {}
            for name, library in (("ours", nn), ("torch", torch.nn)):
                layer = library.LSTM(inputs, hidden, num_layers=2, **options)
                dy = torch.randn(steps, batch, hidden * (1 + layer.bidirectional))
                jobs[name] = training_step(layer, lambda m=layer, x=x: m(x)[0], x, dy)
            times = in_turns(jobs, rounds=3)
            values.append(times["torch"] / times["ours"])
        yield ratios(", ".join(["LSTM", *options]), values)


def inference(args: argparse.Namespace) -> Iterator[list[str]]:
    """Inference, with each shape's batch replaced: the peer's time over ours"""
    for name in CASES[:3]:
        for batch in (1, 64):
            times = []
            for _, steps, inputs, hidden in args.shape:
                x = torch.randn(steps, batch, inputs)
                ours, theirs = (getattr(library, name)(inputs, hidden).eval() for library in (nn, torch.nn))
                jobs = {"ours": lambda m=ours, x=x: m(x), "PyTorch": lambda m=theirs, x=x: m(x)}
                jobs["ONNX Runtime"] = layer_peers.onnx_inference(theirs, x, args.threads)
                with torch.inference_mode():
                    times.append(in_turns(jobs, seconds=0.03))
            for peer in ("PyTorch", "ONNX Runtime"):
                yield ratios(f"{name}, batch {batch}: against {peer}", [t[peer] / t["ours"] for t in times])


def scaling(args: argparse.Namespace) -> Iterator[list[str]]:
    """Forward plus backward, at most 32 rows: time per step at 10,000 steps over that at 1,000"""
    for name in CASES[:3]:
        values = []
        for batch, _, inputs, hidden in args.shape:
            jobs = {
                str(n): training_jobs(name, (min(batch, 32), n, inputs, hidden), False)["ours"] for n in (1000, 10_000)
            }
            times = in_turns(jobs, rounds=3 if hidden <= 100 else 1)
            values.append(times["10000"] / times["1000"] / 10)
        yield ratios(name, values)


def step(args: argparse.Namespace) -> Iterator[list[str]]:
    """One step of one LSTM row under inference mode, in microseconds"""
    times = []
    for _, _, inputs, hidden in args.shape:
        x, ours, theirs = torch.randn(1, 1, inputs), nn.LSTM(inputs, hidden), torch.nn.LSTM(inputs, hidden)
        stepper, state = nn.Stepper(ours), (torch.zeros(1, 1, hidden), torch.zeros(1, 1, hidden))
        jobs = {"`recurra.nn`": partial(ours, x, state), "`torch.nn`": partial(theirs, x, state)}
        jobs["`Stepper`"] = partial(stepper.step, x[0].numpy(), stepper.start())
        with torch.inference_mode():
            times.append(in_turns(jobs, seconds=0.01))
    for name in times[0]:
        yield ratios(name, [t[name] * 1e6 for t in times])


MEMORY_PROBE = """
import re, sys, torch, recurra.nn
def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
library, name, train, *shape = sys.argv[1:]
batch, steps, inputs, hidden = map(int, shape)
layer = getattr({"ours": recurra.nn, "torch": torch.nn}[library], name)(inputs, hidden)
x, dy = torch.randn(steps, batch, inputs, requires_grad=True), torch.randn(steps, batch, hidden)
layer(x[:2].detach())[0].backward(dy[:2])
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
with torch.set_grad_enabled(train == "training"):
    y = layer(x)[0]
    y.requires_grad and y.backward(dy)
print(kilobytes("VmHWM") - before)
"""


def memory(args: argparse.Namespace) -> Iterator[list[str]]:
    """Growth of peak resident memory in a fresh process, at 1,000 steps: ours over PyTorch's"""

    def growth(*words: object) -> int:
        return int(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE, *map(str, words)]))

    for name, mode in [*((name, "training") for name in CASES[:3]), ("LSTM", "inference")]:
        sizes = [(name, mode, batch, 1000, inputs, hidden) for batch, _, inputs, hidden in args.shape]
        yield ratios(f"{name}, {mode}", [growth("ours", *size) / growth("torch", *size) for size in sizes])


def main() -> None:
    parts = {part.__name__: part for part in (training, stacks, inference, step, scaling, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", action="append", type=lambda text: tuple(map(int, text.split(","))), help="B,T,F,H")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--no-jax", action="store_true")
    args = parser.parse_args()
    args.shape = args.shape or SHAPES
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    for name in args.parts:
        print(f"\n{parts[name].__doc__}. Threads: {args.threads}; kernel: {kernels.info()['instruction_set']}.")
        table(["Case", *args.shape, "Geometric mean"], parts[name](args))


if __name__ == "__main__":
    main()
