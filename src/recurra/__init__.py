"""Recurra learns from sequences with recurrent and causal-convolution networks.

Names load on first use, so that `recurra --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recurra.errors import FallbackWarning, InputError, TrainingError

if TYPE_CHECKING:
    from recurra import kernels, nn
    from recurra.data.panel import Panel
    from recurra.data.windows import Windows
    from recurra.forecasting import diagnostics
    from recurra.forecasting.backtest import backtest
    from recurra.forecasting.classical import Ets, Sarima
    from recurra.forecasting.forecaster import Forecaster
    from recurra.forecasting.naive import Naive, SeasonalNaive
    from recurra.forecasting.scores import score
    from recurra.forecasting.search import search
    from recurra.training.networks import Conv, Dense, Linear, Recurrent, WaveNet
    from recurra.training.settings import Training

__version__ = "0.1.0"
__all__ = [
    "Conv",
    "Dense",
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
    "Training",
    "TrainingError",
    "WaveNet",
    "Windows",
    "backtest",
    "diagnostics",
    "kernels",
    "nn",
    "score",
    "search",
]

_MODULES = {"kernels": "kernels", "nn": "nn", "diagnostics": "forecasting.diagnostics"}
_HOMES = {
    "data.panel": ("Panel",),
    "data.windows": ("Windows",),
    "forecasting.backtest": ("backtest",),
    "forecasting.classical": ("Ets", "Sarima"),
    "forecasting.forecaster": ("Forecaster",),
    "forecasting.naive": ("Naive", "SeasonalNaive"),
    "forecasting.scores": ("score",),
    "forecasting.search": ("search",),
    "training.networks": ("Conv", "Dense", "Linear", "Recurrent", "WaveNet"),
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
