"""`export_onnx`: a fitted model as one graph, from raw values and a state to predictions and the next state."""

from recurra.errors import InputError
from recurra.estimator import Estimator
from recurra.forecasting.detection.detector import AnomalyDetector
from recurra.forecasting.model import Model
from recurra.io.writing import replacing, require_writable
from recurra.sequences.model import SequenceModel
from recurra.store import storage

try:
    import onnx
    import onnxruntime  # noqa: F401 (it checks each graph before that is written)
except ImportError:
    raise InputError(
        "Export needs onnx and onnxruntime. Install Recurra with its extra: pip install '.[onnx]'"
    ) from None

from recurra.runtime.forecast_export import detector_model, forecaster_model
from recurra.runtime.sequence_export import sequence_model


def export_onnx(model: Estimator, file: storage.File, state: bool = True) -> None:
    """Write a fitted model for ONNX Runtime. docs/production.md lists its inputs.

    Args:
        state: If False, a classifier's or regressor's graph reads whole sequences in float32, and has no state.
    """
    if isinstance(model, Model | AnomalyDetector) and not state:
        raise InputError("This model's graph needs its state. Only a classifier or regressor can do without.")
    if not isinstance(model, Model | SequenceModel | AnomalyDetector):
        raise InputError(
            f"{type(model).__name__} cannot be exported: only forecasters, classifiers, regressors and anomaly "
            "detectors can."
        )
    model._require_fitted()
    require_writable(file)
    if isinstance(model, Model):
        graph = forecaster_model(model)
    elif isinstance(model, AnomalyDetector):
        graph = detector_model(model)
    else:
        graph = sequence_model(model, state)
    onnx.checker.check_model(graph)
    with replacing(file) as scratch:
        scratch.write_bytes(graph.SerializeToString())
