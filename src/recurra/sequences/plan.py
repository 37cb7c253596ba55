"""The defaults that follow from the data: the network, its sizes and the budget."""

from collections.abc import Sequence

import numpy as np

from recurra.errors import InputError, require_choice
from recurra.networks.specifications import Conv, Recurrent
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.network import READOUTS, Shape
from recurra.training.settings import Training

LONGEST_WHOLE = 600  # with an output at each step, longer sequences are trained on in windows
WINDOW = 128  # as far back as gradients are of use, and short enough for a batch to hold many parts of the data
_POOLED_STEPS = 40  # a recurrent layer learns quickly over this many, so longer sequences are pooled down to it
_STEPS_PER_CASE = 50  # labels this far apart count as separate evidence
_WIDTH = 64  # a wider network learns no more from some hundreds of cases, and takes longer
_MEMBERS = 3  # most of the gain of averaging, and between them they hold out over half of the cases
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


def shape_for(
    default: bool, readout: tuple[str, ...], members: int | None, encoding: StepEncoding, steps: int, outputs: int
) -> Shape:
    """What the settings leave open, for sequences of about these `steps`. `default` is whether the network is open."""
    conv = None
    if encoding.kind == "numbers" and readout:
        widest = max(1, min(steps // 12, 64))  # a kernel of five taps then spans a third of the sequence
        dilations = tuple(np.geomspace(1, widest, 4).round().astype(int).tolist())
        conv = Conv(32, 5, 1, min(max(1, steps // _POOLED_STEPS), 1000), dilations)
    dropout = 0.4 if encoding.kind == "text" else 0.1  # embeddings have far more weights than the data has cases
    network = Recurrent("lstm", conv=conv) if default else None
    return Shape(network, _WIDTH, dropout, readout, outputs, members or _MEMBERS, steps)


def training_for(training: Training, encoding: StepEncoding, lengths: np.ndarray, per_step: bool) -> Training:
    """More cases get more steps, and longer ones smaller batches.

    The rate and the weight decay are high because the run is short, and the data is often little.
    """
    steps = WINDOW if per_step and lengths.max() > LONGEST_WHOLE else lengths.mean()
    values = steps * max(1, np.prod(encoding.shape) / _WIDTH)
    return training.with_defaults(
        steps=int(np.clip(20 * independent_cases(lengths, per_step) ** 0.5, 200, 5000)),
        batch_size=int(np.clip(_STEPS_PER_BATCH / values, 8, 32)),
        learning_rate=0.01 if training.optimizer == "adamw" else None,
        weight_decay=0.1,
        validation=0.2,
    )
