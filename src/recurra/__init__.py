"""Recurra learns from sequences with recurrent and causal-convolution networks.

Names load on first use, so that `recurra --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recurra.errors import FallbackWarning, InputError, TrainingError

if TYPE_CHECKING:
    from recurra import kernels, nn
    from recurra.data.batches import Batching
    from recurra.data.long_table import Sequences
    from recurra.data.panel import Panel
    from recurra.data.sequence_files import read_audio, read_sequences, read_video
    from recurra.data.windows import Windows
    from recurra.forecasting import diagnostics
    from recurra.forecasting.backtest import backtest, backtest_batches
    from recurra.forecasting.classical import Ets, Sarima
    from recurra.forecasting.forecaster import Forecaster
    from recurra.forecasting.naive import Naive, SeasonalNaive
    from recurra.forecasting.scores import score
    from recurra.forecasting.search import search
    from recurra.networks.specifications import Conv, Dense, Linear, Recurrent, WaveNet
    from recurra.report import figures
    from recurra.runtime.export import export_onnx
    from recurra.runtime.loading import load
    from recurra.runtime.monitoring import monitor
    from recurra.sequences.estimators import SequenceClassifier, SequenceRegressor
    from recurra.sequences.generating import EncoderDecoder, VectorToSequence
    from recurra.sequences.text import Text
    from recurra.training.settings import Training

__version__ = "0.1.0"
__all__ = [
    "Batching",
    "Conv",
    "Dense",
    "EncoderDecoder",
    "Ets",
    "FallbackWarning",
    "Forecaster",
    "InputError",
    "Linear",
    "Naive",
    "Panel",
    "Recurrent",
    "Sarima",
    "SeasonalNaive",
    "SequenceClassifier",
    "SequenceRegressor",
    "Sequences",
    "Text",
    "Training",
    "TrainingError",
    "VectorToSequence",
    "WaveNet",
    "Windows",
    "backtest",
    "backtest_batches",
    "diagnostics",
    "export_onnx",
    "figures",
    "kernels",
    "load",
    "monitor",
    "nn",
    "read_audio",
    "read_sequences",
    "read_video",
    "score",
    "search",
]

_MODULES = {"kernels": "kernels", "nn": "nn", "diagnostics": "forecasting.diagnostics", "figures": "report.figures"}
_HOMES = {
    "data.batches": ("Batching",),
    "data.long_table": ("Sequences",),
    "data.panel": ("Panel",),
    "data.sequence_files": ("read_audio", "read_sequences", "read_video"),
    "data.windows": ("Windows",),
    "runtime.export": ("export_onnx",),
    "runtime.loading": ("load",),
    "runtime.monitoring": ("monitor",),
    "forecasting.backtest": ("backtest", "backtest_batches"),
    "forecasting.classical": ("Ets", "Sarima"),
    "forecasting.forecaster": ("Forecaster",),
    "forecasting.naive": ("Naive", "SeasonalNaive"),
    "forecasting.scores": ("score",),
    "forecasting.search": ("search",),
    "sequences.estimators": ("SequenceClassifier", "SequenceRegressor"),
    "sequences.generating": ("EncoderDecoder", "VectorToSequence"),
    "sequences.text": ("Text",),
    "networks.specifications": ("Conv", "Dense", "Linear", "Recurrent", "WaveNet"),
    "training.settings": ("Training",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"recurra.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"recurra.{home}"), name)
    raise AttributeError(f"module 'recurra' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
