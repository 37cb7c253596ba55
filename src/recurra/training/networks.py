"""Small specifications of networks, shared by all estimators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import nn

from recurra.errors import InputError, require_choice, require_counts
from recurra.training import backbones

Sizes = int | Sequence[int] | None
CELLS = ("lstm", "gru", "rnn")


def _sizes(hidden: Sizes, default: int, layers: int = 1) -> list[int]:
    sizes = list(hidden) if isinstance(hidden, Sequence) else [default if hidden is None else hidden] * layers
    for size in sizes or [0]:
        require_counts(hidden=size)
    return sizes


def _require_shares(**shares: float | None) -> None:
    for name, share in shares.items():
        if share is not None and not 0 <= share < 1:
            raise InputError(f"{name} must be from 0 to below 1, not {share!r}.")


@dataclass(frozen=True)
class Conv:
    """A convolution with a ReLU in front of recurrent layers. A stride shortens what they read."""

    channels: int = 32
    kernel_size: int = 4
    stride: int = 2

    def __post_init__(self) -> None:
        require_counts(channels=self.channels, kernel_size=self.kernel_size, stride=self.stride)


@dataclass(frozen=True)
class Recurrent:
    """Recurrent layers.

    Attributes:
        cell: "lstm", "gru" or "rnn".
        hidden: Units in each of `layers` layers, or a size per layer; chosen from the data if None.
        dropout: On the inputs and the output of every layer; chosen from the data if None.
        recurrent_dropout, layer_norm, activation: As for `recurra.nn.LSTM`.
        bidirectional: Also read each window backwards.
        conv: A convolution in front.
    """

    cell: str = "lstm"
    hidden: Sizes = None
    layers: int = 1
    dropout: float | None = None
    recurrent_dropout: float = 0.0
    layer_norm: bool = False
    activation: str = "tanh"
    bidirectional: bool = False
    conv: Conv | None = None

    def __post_init__(self) -> None:
        require_choice("cell", self.cell, CELLS)
        require_choice("activation", self.activation, ("tanh", "relu", "softsign"))
        require_counts(layers=self.layers)
        _require_shares(dropout=self.dropout, recurrent_dropout=self.recurrent_dropout)
        if self.layers not in (1, len(_sizes(self.hidden, 1, self.layers))):
            raise InputError(f"hidden={self.hidden} does not have layers={self.layers} sizes. Give one of the two.")

    def build(self, width: int, dropout: float) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        return backbones.RecurrentStack(self, _sizes(self.hidden, width, self.layers), _own(self.dropout, dropout))


@dataclass(frozen=True)
class WaveNet:
    """Dilated causal convolutions: see `recurra.nn.WaveNet`."""

    dilations: Sequence[int] = (1, 2, 4, 8, 1, 2, 4, 8)
    channels: int | None = None
    kernel_size: int = 2
    gated: bool = False
    dropout: float | None = None

    def __post_init__(self) -> None:
        _sizes(self.channels, 1)
        for dilation in self.dilations or [0]:
            require_counts(dilations=dilation, kernel_size=self.kernel_size)
        _require_shares(dropout=self.dropout)

    def build(self, width: int, dropout: float) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        return backbones.Convolutions(self, self.channels or width, _own(self.dropout, dropout))


@dataclass(frozen=True)
class Dense:
    """Fully connected layers with ReLUs, applied to each step's inputs. It keeps no state."""

    hidden: Sizes = None
    dropout: float | None = None

    def __post_init__(self) -> None:
        _sizes(self.hidden, 1)
        _require_shares(dropout=self.dropout)

    def build(self, width: int, dropout: float) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        return backbones.Stepwise(_sizes(self.hidden, width), _own(self.dropout, dropout))


@dataclass(frozen=True)
class Linear:
    """No hidden layer: the output is linear in each step's inputs."""

    def build(self, width: int, dropout: float) -> backbones.Backbone:
        """The network."""
        return backbones.Identity(width)


def _own(setting: float | None, default: float) -> float:
    return default if setting is None else setting


Network = Recurrent | WaveNet | Dense | Linear | nn.Module | Callable[[int], nn.Module]


def build_backbone(network: Network, width: int, dropout: float) -> backbones.Backbone:
    """A fresh network from a specification, a user's module, or a function from input width to one."""
    if isinstance(network, Recurrent | WaveNet | Dense | Linear):
        return network.build(width, dropout)
    if not callable(network) or network in (Recurrent, WaveNet, Dense, Linear):
        raise InputError(
            f"network must be like Recurrent('lstm'), WaveNet(), Dense() or Linear(), or a module, not {network!r}."
        )
    return backbones.Custom(network, width)
