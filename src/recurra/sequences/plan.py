"""The defaults that follow from the data: the network, its sizes and the budget."""

from collections.abc import Sequence

import numpy as np

from recurra.errors import InputError, require_choice
from recurra.networks.specifications import Conv, Recurrent
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.network import READOUTS, NetworkShape
from recurra.training.settings import Training

LONGEST_WHOLE = 600  # with an output at each step, longer sequences are trained on in windows
WINDOW = 128  # as far back as gradients are of use, and short enough for a batch to hold many parts of the data
_POOLED_STEPS = 40  # a recurrent layer learns quickly over this many, so longer sequences are pooled down to it
_STEPS_PER_CASE = 50  # labels this far apart count as separate evidence
_WIDTH = 64  # a wider network learns no more from some hundreds of cases, and takes longer
MEMBERS = 3  # most of the gain of averaging, and between them they hold out over half of the cases
VALIDATION = 0.2  # so that each member learns from most of the cases
_STEPS_PER_BATCH = 4096  # enough that the arithmetic, and not PyTorch's overhead, takes most of a step's time


def independent_cases(lengths: np.ndarray, per_step: bool) -> float:
    """About how many independent cases these sequences hold."""
    return float(np.maximum(1, lengths / _STEPS_PER_CASE).sum() if per_step else len(lengths))


def readout_for(setting: str | Sequence[str] | None, per_step: bool) -> tuple[str, ...]:
    """The names of the readouts, of which there are none for an output at each step."""
    readout = (setting,) if isinstance(setting, str) else tuple(setting or ())
    for name in readout:
        require_choice("readout", name, READOUTS)
    if per_step and readout:
        raise InputError("readout sums a sequence up, so it is for output='sequence'.")
    return () if per_step else readout or READOUTS


def default_network(encoding: StepEncoding, steps: int, per_step: bool, light: bool) -> Recurrent:
    """An LSTM, which has convolutions in front if it sums up sequences of numbers of about these `steps`."""
    if encoding.kind != "numbers" or per_step:
        return Recurrent("lstm")
    widest = max(1, min(steps // 12, 64))  # a kernel of five taps then spans a third of the sequence
    dilations = tuple(np.geomspace(1, widest, 4).round().astype(int).tolist())
    return Recurrent("lstm", conv=Conv(16 if light else 32, 5, 1, min(max(1, steps // _POOLED_STEPS), 1000), dilations))


def shape_for(
    network: Recurrent | None, readout: tuple[str, ...], members: int, encoding: StepEncoding, steps: int, outputs: int
) -> NetworkShape:
    """The shape, with the width and the dropout that a network takes where its specification leaves them open."""
    dropout = 0.4 if encoding.kind == "text" else 0.1  # embeddings have far more weights than the data has cases
    return NetworkShape(network, _WIDTH, dropout, readout, outputs, members, steps)


def stream_window(lengths: np.ndarray) -> int:
    """The length of the training cases or, if those differ, a little over the longest, as a new one may be."""
    return int(2 * lengths.max() - np.median(lengths))


def training_for(
    training: Training, encoding: StepEncoding, lengths: np.ndarray, per_step: bool, light: bool
) -> Training:
    """More cases get more steps, and longer ones smaller batches. A `light` network gets half of each.

    The rate and the weight decay are high because the run is short, and the data is often little.
    """
    steps = WINDOW if per_step and lengths.max() > LONGEST_WHOLE else lengths.mean()
    values, share = steps * max(1, np.prod(encoding.shape) / _WIDTH), 0.5 if light else 1
    return training.with_defaults(
        steps=int(share * np.clip(20 * independent_cases(lengths, per_step) ** 0.5, 200, 5000)),
        batch_size=int(max(8, share * min(_STEPS_PER_BATCH / values, 32))),
        learning_rate=0.01 if training.optimizer == "adamw" else None,
        weight_decay=0.1,
    )
