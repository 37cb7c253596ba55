"""The fused recurrent kernel: which build runs, and how PyTorch calls it."""

from recurra.kernels._backend import available, info

__all__ = ["available", "info"]
