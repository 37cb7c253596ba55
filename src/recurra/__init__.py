"""Recurra learns from sequences with recurrent and causal-convolution networks.

The public names are listed in `__init__.pyi`. Each loads on first use, so `recurra --help` does not wait for PyTorch.
"""

import gc

import lazy_loader

__version__ = "0.3.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Importing PyTorch and pandas makes many objects and no garbage, and looking for some takes a sixth of the time.
    if collecting := gc.isenabled():
        gc.disable()
    try:
        found = globals()[name] = _load(name)
    finally:
        if collecting:
            gc.enable()
    return found
