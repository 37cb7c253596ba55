"""Chooses between the builds of the C++ kernel, the Triton kernel and plain PyTorch."""

import ctypes
import os
import sys
from pathlib import Path

import torch


def _parallel_for() -> int:
    """The address of PyTorch's parallel loop, or 0 if it has none. With it the process keeps one thread pool."""
    # Windows looks for a symbol only in the library that it is given, not in those that the library depends on.
    windows = sys.platform == "win32"
    # Elsewhere the extension leads to it, wherever a distribution keeps its libraries.
    library = Path(torch.__file__).parent / "lib" / "torch_cpu.dll" if windows else torch._C.__file__
    try:
        return ctypes.cast(ctypes.CDLL(str(library)).torch_parallel_for, ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


try:
    from recurra.kernels import _core
except ImportError:
    _VARIANTS: list[str] = []
else:
    _VARIANTS = _core.variants()
    _core.use_thread_pool(_parallel_for())

TRITON = -1  # in place of the number of a build
WIDEST_ON_TRITON = 512

NOT_BUILT = (
    "Recurra was installed without its C++ kernel, so it runs on plain PyTorch, which is slower. "
    "Install GCC or Clang and reinstall to get the kernel."
)


def available() -> list[str]:
    """The values that `RECURRA_KERNEL` can take on this machine, fastest first."""
    return [*_VARIANTS, "reference"]


def forced() -> str:
    """The value of `RECURRA_KERNEL`; empty if it is not set."""
    return os.environ.get("RECURRA_KERNEL", "")


def variant(choice: str) -> int | None:
    """The number of the build that `choice` names, or None for plain PyTorch."""
    if not choice:
        return 0 if _VARIANTS else None
    if choice in _VARIANTS:
        return _VARIANTS.index(choice)
    if choice == "reference":
        return None
    if choice == "triton":  # it is for a GPU, unless Triton's interpreter is on
        return TRITON if os.environ.get("TRITON_INTERPRET") == "1" else variant("")
    raise ValueError(f"RECURRA_KERNEL is '{choice}', but this machine can only run: {', '.join(available())}.")


def info() -> dict[str, str | None]:
    """Say what runs float32 recurrent layers on the CPU.

    Returns:
        `backend` ("fused" or "reference"), `instruction_set` (None for the reference), and `note`,
        which explains a slow back end that nobody asked for.
    """
    chosen = variant(forced())
    if chosen is None:
        return {"backend": "reference", "instruction_set": None, "note": None if _VARIANTS else NOT_BUILT}
    note = None if _parallel_for() else "PyTorch's thread pool was not found, so the kernel runs on one thread."
    return {"backend": "fused", "instruction_set": "triton" if chosen == TRITON else _VARIANTS[chosen], "note": note}
