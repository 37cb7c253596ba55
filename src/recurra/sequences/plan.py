"""The defaults that follow from the data: the network, its sizes and the budget."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.errors import InputError, require_choice
from recurra.networks.specifications import Conv, Recurrent
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.network import READOUTS, Shape
from recurra.training.settings import Training

LONGEST_WHOLE = 600  # with an output at each step, longer sequences are trained on in windows
WINDOW = 128
_POOLED_STEPS = 40
_STEPS_PER_CASE = 50  # labels this far apart count as separate evidence


def worth(lengths: np.ndarray, stepwise: bool) -> float:
    """About how many independent cases these sequences hold."""
    return float(np.maximum(1, lengths / _STEPS_PER_CASE).sum() if stepwise else len(lengths))


def shape_for(model: Any, encoding: StepEncoding, lengths: np.ndarray, outputs: int) -> Shape:
    """Fill in what the estimator's settings leave open."""
    stepwise, steps, network = model.output == "step", int(np.median(lengths)), None
    readout: Sequence[str] = [model.readout] if isinstance(model.readout, str) else model.readout or ()
    for name in readout:
        require_choice("readout", name, READOUTS)
    if stepwise and readout:
        raise InputError("readout sums a sequence up, so it is for output='sequence'.")
    if model.network is None:
        conv = None
        if encoding.kind == "numbers" and not stepwise:
            widest = max(1, min(steps // 12, 64))
            dilations = tuple(np.geomspace(1, widest, 4).round().astype(int).tolist())
            conv = Conv(32, 5, 1, min(max(1, steps // _POOLED_STEPS), 1000), dilations)
        network = Recurrent("lstm", conv=conv)
    dropout = 0.4 if encoding.kind == "text" else 0.1
    readout = () if stepwise else tuple(readout or READOUTS)
    return Shape(network, 64, dropout, readout, outputs, model.training.members or 3, steps)


def training_for(training: Training, encoding: StepEncoding, lengths: np.ndarray, stepwise: bool) -> Training:
    """More cases get more steps, and longer ones smaller batches."""
    steps = WINDOW if stepwise and lengths.max() > LONGEST_WHOLE else lengths.mean()
    values = steps * max(1, np.prod(encoding.shape) / 64)
    return training.with_defaults(
        steps=int(np.clip(20 * worth(lengths, stepwise) ** 0.5, 200, 5000)),
        batch_size=int(np.clip(4096 / values, 8, 32)),
        learning_rate=0.01 if training.optimizer == "adamw" else None,
        weight_decay=0.1,
        validation=0.2,
    )
