"""`load`: from a model file to the estimator that was saved."""

from typing import Any

from recurra.data.axis import Axis
from recurra.data.batches import Batching
from recurra.data.long_table import TableColumns
from recurra.data.panel import Schema
from recurra.data.roles import Roles
from recurra.errors import InputError
from recurra.estimator import Estimator, Supplied
from recurra.forecasting.anchor import Anchor
from recurra.forecasting.classical import Ets, Sarima
from recurra.forecasting.encoding import Columns, Encoding
from recurra.forecasting.ensemble import Ensemble
from recurra.forecasting.estimation import FittedEts, FittedSarima
from recurra.forecasting.forecaster import Forecaster
from recurra.forecasting.learning import Learned
from recurra.forecasting.model import Recent
from recurra.forecasting.naive import Naive, SeasonalNaive
from recurra.forecasting.network import Layout
from recurra.forecasting.validation import Validation
from recurra.io.table import Reading
from recurra.networks.specifications import Conv, Dense, Linear, Recurrent, WaveNet
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.estimators import SequenceClassifier, SequenceRegressor
from recurra.sequences.filters import Bank, Filters
from recurra.sequences.generating import EncoderDecoder, VectorToSequence
from recurra.sequences.network import Shape
from recurra.sequences.targets import Classes, Responses
from recurra.sequences.text import Text, Vocabulary
from recurra.store import storage
from recurra.training.settings import Training

_FORECASTERS = (Forecaster, Naive, SeasonalNaive, Sarima, Ets)
_ESTIMATORS = {
    kind.__name__: kind
    for kind in (*_FORECASTERS, SequenceClassifier, SequenceRegressor, EncoderDecoder, VectorToSequence)
}
# All that a file can make. Their names and fields are part of the format.
RECORDS = (
    *(Supplied, Training, Conv, Dense, Linear, Recurrent, WaveNet, Batching, Text),
    *(Axis, Reading, Roles, Schema, TableColumns),
    *(Encoding, Columns, Anchor, Learned, Ensemble, Layout, Validation, Recent, FittedSarima, FittedEts),
    *(StepEncoding, Vocabulary, Shape, Classes, Responses, Filters, Bank),
)


def load(file: storage.File, network: Any = None, *, frames: Any = None) -> Any:
    """Read a model that `save` wrote. No code in the file is run.

    Args:
        network, frames: If the model was fitted with your own module as this setting, one like it.
            Its weights come from the file.
    """
    return restored(storage.read(file, "model", RECORDS), file, {"network": network, "frames": frames})


def restored(content: Any, file: storage.File, modules: dict[str, Any]) -> Estimator:
    """The estimator that a file's content describes."""
    with storage.restoring(file):
        settings = content["settings"]
        for name, module in modules.items():
            if isinstance(own := settings.get(name), Supplied):
                if module is None:
                    raise InputError(
                        f"it was fitted with your own module, {own.name}. Pass one like it: load(file, {name}=...)."
                    )
                settings[name] = module
            elif module is not None:
                raise InputError(f"it was not fitted with your own module as {name}, so leave {name}= out.")
        model = _ESTIMATORS[content["class"]](**settings)
        model.notes_ = content["notes"]
        model._restore(content["fitted"])
    return model
