"""Pretrains the forecaster on generated series.

    python pretraining/train.py FOLDER [--steps N] [--seed N] [--start FILE]

It saves its progress in FOLDER, and goes on from there when it is started again. The result is
FOLDER/weights.safetensors. With --start it trains the weights in FILE further, at a lower rate.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from generator import Generator
from torch import Tensor

from recurra.forecasting.predictors.pretrained.network import PretrainedNetwork
from recurra.forecasting.predictors.pretrained.objective import Reading, Windows
from recurra.forecasting.predictors.pretrained.statistics import Cycles

STEPS = 32_000
_JOBS = 3  # kinds of series in a gradient step
_POSITIONS, _LONGEST_READ = 1280, 160  # steps that the LSTM reads of each kind, and of one series
_LARGEST_CELL = 5.0  # a cell of the LSTM that grows past this is penalised, since it is one that never forgets
_RATE, _MATRIX_RATE = 0.002, 0.0025
_FURTHER = 0.2  # of those rates, for weights that have been trained before
_BFLOAT16 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # where it speeds the head up


def job_loss(network: PretrainedNetwork, generator: Generator, stale: list[Tensor]) -> Tensor:
    """The loss on a batch of series of one kind.

    Of a long series the LSTM reads only the end, mostly starting from the `stale` state of the batch before. That
    teaches it to forget, so that it stays sound over any length.
    """
    random, job = generator.random, generator.job()
    read = min(job.history, _LONGEST_READ)
    y = torch.from_numpy(np.stack([generator.series(job) for _ in range(_POSITIONS // read)]))
    start = None
    if read < job.history and stale:
        h, c = (each[:, random.integers(each.shape[1], size=len(y))] for each in stale)
        start = h, c
    windows = Windows(y, job.history, read, Cycles(job.season, job.long_season))
    with torch.autocast("cpu", enabled=_BFLOAT16):
        reading = Reading.of(network, windows, start if random.random() < 0.7 else None)
        loss = reading.loss(network, np.arange(len(y)).repeat(max(1, read // 3)), random)
    stale[:] = [each.detach().clamp(-30, 30) for each in reading.state]
    return loss + 0.003 * (reading.state[1].abs() - _LARGEST_CELL).clamp(min=0).square().mean()


def train(folder: Path, steps: int = STEPS, seed: int = 0, save_every: int = 250, start: Path | None = None) -> None:
    """Muon trains the hidden matrices and AdamW the rest. The rate holds for a fifth of the run, then falls to zero."""
    torch.manual_seed(seed)
    network, generator, stale, done = PretrainedNetwork(), Generator(np.random.default_rng(seed)), list[Tensor](), 0
    if start:
        network.load_state_dict(safetensors.torch.load_file(start))
    named = dict(network.named_parameters())
    hidden = [name for name in named if named[name].ndim == 2 and not name.startswith(("out", "growing"))]
    optimizers = [
        torch.optim.Muon(list(map(named.pop, hidden)), _MATRIX_RATE, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(named.values(), _RATE, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    if (checkpoint := folder / "checkpoint.pt").exists():
        done, stale, generator.random.bit_generator.state, *states = torch.load(checkpoint)
        for part, state in zip([network, *optimizers], states, strict=True):
            part.load_state_dict(state)
    losses = []
    for step in range(done + 1, steps + 1):
        network.zero_grad()
        for _ in range(_JOBS):
            (loss := job_loss(network, generator, stale)).backward()
            losses.append(loss.item())
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            for optimizer, rate in zip(optimizers, (_MATRIX_RATE, _RATE), strict=True):
                share = min(step / 60, 1, (1 - (step - 1) / steps) / 0.8) * (_FURTHER if start else 1)
                optimizer.param_groups[0]["lr"] = rate * share
                optimizer.step()
        if step % save_every == 0 or step == steps:
            print(f"step {step}: median loss {np.median(losses):.4f}, {time.process_time():.0f} s", flush=True)
            states, losses = [part.state_dict() for part in (network, *optimizers)], []
            safetensors.torch.save_file(network.state_dict(), folder / "weights.safetensors")
            torch.save([step, stale, generator.random.bit_generator.state, *states], folder / "checkpoint.new")
            (folder / "checkpoint.new").replace(checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=Path)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    train(**vars(parser.parse_args()))
