"""Pretrains the forecaster on generated series.

    python pretraining/train.py FOLDER [--steps N [N ...]] [--start FILE --done N]

It trains in stages, each of which starts from the weights of the one before and ends with weights that can be shipped.
--steps gives the length of each stage. It saves its progress in FOLDER, and goes on from there when it is started
again. The result is FOLDER/weights.safetensors. With --start it goes on from the weights in FILE, which have had the
first --done of those stages.
"""

import argparse
import copy
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from draws import Draws
from muon import Muon

from examples import ROWS, Examples, combined, draw_examples, loss
from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.network import PretrainedNetwork
from recurra.forecasting.predictors.pretrained.weights import read_network, write_network

ARCHITECTURE = Architecture(
    probabilities=(0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995),
    shortest=512,
    longest=32768,
    views=3,
    patches=6,
    patch=8,
    recent=16,
    windows=(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024),
    season_windows=(1, 2, 4, 8),
    slope_spans=(1, 2, 4, 12, 48),
    lags=(1, 2, 3, 4, 8, 16, 32, 64, 256),
    season_lags=(0.5, 1, 2, 3, 7),
    samples=40,
    cycles=8,
    embedding=96,
    recurrent=128,
    origin=320,
    hidden=192,
    layers=3,
)
STEPS = (60_000, 30_000, 50_000, 42_000, 60_000)  # in each of the stages that the shipped weights have had
_BATCH = 4 * ROWS
_POOL = 100  # jobs whose examples are shuffled together, so that each batch mixes many kinds
_SLOW_JOBS = 6  # of those, in the stages that have slow sellers
_PASSES = 2  # over a pool; drawing an example takes longer than learning from it
_RATES = 0.0015, 0.0005  # of Muon and of AdamW
_WARM_UP, _COOL_DOWN = 100, 0.8


def batches(draws: Draws, architecture: Architecture, stage: int) -> Iterator[Examples]:
    """Those of one pool. The rarer kinds of series come from the second stage on, and slow sellers from the fifth."""
    rare, slow_jobs = stage >= 1, _SLOW_JOBS if stage >= 4 else 0
    pool = combined(torch.cat, [draw_examples(draws, architecture, rare, job < slow_jobs) for job in range(_POOL)])
    for _ in range(_PASSES):
        for rows in torch.from_numpy(draws.permutation(_POOL * ROWS)).split(_BATCH):
            yield combined(lambda alone, rows=rows: alone[0].index_select(0, rows), [pool])


def train(folder: Path, steps: int, seed: int = 0, start: Path | None = None, save_every: int = 500) -> None:
    """One stage. Muon trains the hidden matrices and AdamW the rest. The rate holds, and then falls to zero.

    The seed is the number of earlier stages. From the fourth stage on, the rate is lower, so that less is forgotten.
    """
    torch.manual_seed(seed)
    network = read_network(start).train() if start else PretrainedNetwork(ARCHITECTURE)
    average = copy.deepcopy(network)  # of the latest weights, which forecasts better than any one of them
    named = dict(network.named_parameters())
    matrices = [named.pop(name) for name in list(named) if named[name].ndim == 2 and not name.startswith("out")]
    optimizers = [
        Muon(matrices, _RATES[0], weight_decay=0.1),
        torch.optim.AdamW(named.values(), _RATES[1], betas=(0.9, 0.98), weight_decay=0.02, fused=True),
    ]
    parts, draws, step = [network, average, *optimizers], Draws(np.random.PCG64(seed)), 0
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        step, draws.bit_generator.state, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    losses = []
    while step < steps:
        for examples in batches(draws, network.architecture, seed):
            step += 1
            network.zero_grad()
            batch_loss = loss(network, examples)
            batch_loss.backward()
            losses.append(batch_loss.item())
            if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                for optimizer, rate in zip(optimizers, _RATES, strict=True):
                    share = min(step / _WARM_UP, 1, max(0, 1 - step / steps) / _COOL_DOWN)
                    optimizer.param_groups[0]["lr"] = rate * share / max(1, seed - 1)
                    optimizer.step()
            with torch.no_grad():
                for mean, latest in zip(average.parameters(), network.parameters(), strict=True):
                    mean.lerp_(latest, max(0.004, 10 / (step + 9)))
        if step % save_every == 0 or step >= steps:
            print(f"step {step}: median loss {np.median(losses):.4f}, {time.process_time():.0f} s", flush=True)
            losses = []
            write_network(average, folder / "weights.safetensors")
            torch.save([step, draws.bit_generator.state, *(part.state_dict() for part in parts)], folder / "new.pt")
            (folder / "new.pt").replace(checkpoint)


def train_in_stages(folder: Path, steps: Sequence[int], start: Path | None = None, done: int = 0) -> None:
    """A stage's number is its seed. So going on from shipped weights gives what a run from scratch does."""
    for stage in range(done, len(steps)):
        train(folder / f"stage-{stage + 1}", steps[stage], stage, start)
        start = folder / f"stage-{stage + 1}" / "weights.safetensors"
        shutil.copy(start, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, nargs="+", default=STEPS)
    parser.add_argument("--start", type=Path)
    parser.add_argument("--done", type=int, default=0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    train_in_stages(**vars(parser.parse_args()))
