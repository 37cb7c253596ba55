"""Sequence layers for PyTorch. Each has a plain form that reads like its equations."""

from recurra.kernels._spec import ShapeError
from recurra.nn._cells import GRUCell, LSTMCell, RNNCell
from recurra.nn._conv import CausalConv1d, Conv1d
from recurra.nn._convert import convert
from recurra.nn._frames import PerFrame
from recurra.nn._pool import AvgPool1d, GlobalPool, MaxPool1d
from recurra.nn._recurrent import GRU, LSTM, RNN
from recurra.nn._stepper import Stepper
from recurra.nn._unroll import JordanCell, Unroll
from recurra.nn._wavenet import WaveNet

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AvgPool1d",
    "CausalConv1d",
    "Conv1d",
    "GRUCell",
    "GlobalPool",
    "JordanCell",
    "LSTMCell",
    "MaxPool1d",
    "PerFrame",
    "RNNCell",
    "ShapeError",
    "Stepper",
    "Unroll",
    "WaveNet",
    "convert",
]
