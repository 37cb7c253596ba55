"""Small specifications of networks, shared by all estimators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch.nn import Module

from recurra import nn
from recurra.errors import InputError, require_choice, require_counts
from recurra.networks import backbones
from recurra.store.records import stored

Sizes = int | Sequence[int] | None
CELLS = ("lstm", "gru", "rnn")
MOST_LAYERS = 200
LONGEST_MEMORY = 100_000  # steps that a convolution or a pool spans


def _sizes(hidden: Sizes, default: int, layers: int = 1) -> list[int]:
    if (count := len(hidden) if isinstance(hidden, Sequence) else layers) > MOST_LAYERS:
        raise InputError(f"A network can have at most {MOST_LAYERS} layers, not {count:,}.")
    sizes = list(hidden) if isinstance(hidden, Sequence) else [default if hidden is None else hidden] * layers
    for size in sizes or [0]:
        require_counts(hidden=size)
    return list(map(int, sizes))


def _require_shares(**shares: float | None) -> None:
    for name, share in shares.items():
        if share is not None and not 0 <= share < 1:
            raise InputError(f"{name} must be from 0 to below 1, not {share!r}.")


def _require_filters(kernel_size: int, dilations: Sequence[int], pooled: int = 1) -> None:
    for dilation in dilations or [0]:
        require_counts(dilations=dilation, kernel_size=kernel_size)
    _sizes(dilations, 1)
    if (span := max((kernel_size - 1) * max(dilations), pooled)) > LONGEST_MEMORY:
        raise InputError(f"A convolution or pool can span at most {LONGEST_MEMORY:,} steps, not {span:,}.")


@stored("conv")
@dataclass(frozen=True)
class Conv:
    """A causal convolution with a ReLU in front of recurrent layers. A stride or a pool shortens what they read.

    Attributes:
        pool: Keep the maximum of each this many outputs.
        dilations: One convolution of `channels` for each, side by side.
    """

    channels: int = 32
    kernel_size: int = 4
    stride: int = 2
    pool: int = 1
    dilations: Sequence[int] = (1,)

    def __post_init__(self) -> None:
        require_counts(channels=self.channels, stride=self.stride, pool=self.pool)
        _require_filters(self.kernel_size, self.dilations, self.stride * self.pool)

    def build(self, inputs: int) -> backbones.PooledConvolutions:
        """The layers, for this many input channels."""
        layers = [nn.CausalConv1d(inputs, self.channels, self.kernel_size, dilation=each) for each in self.dilations]
        return backbones.PooledConvolutions(layers, self.stride, self.pool)


@stored("recurrent")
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

    def build(self, width: int, dropout: float, inputs: int | None) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        sizes = _sizes(self.hidden, width, self.layers)
        inputs = inputs or sizes[0]
        conv = self.conv.build(inputs) if self.conv else None
        widths = [conv.outputs if conv else inputs, *(size * (1 + self.bidirectional) for size in sizes[:-1])]
        names = "bidirectional", "layer_norm", "recurrent_dropout", "activation"
        options = {name: getattr(self, name) for name in names} | ({"forget_bias": 1.0} if self.cell == "lstm" else {})
        kind = getattr(nn, self.cell.upper())
        layers = [kind(*pair, batch_first=True, **options) for pair in zip(widths, sizes, strict=True)]
        return backbones.RecurrentStack(self.cell, inputs, conv, layers, _own(self.dropout, dropout))


@stored("wavenet")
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
        _require_filters(self.kernel_size, self.dilations)
        _require_shares(dropout=self.dropout)

    def build(self, width: int, dropout: float, inputs: int | None) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        channels = self.channels or width
        stack = nn.WaveNet(inputs or channels, channels, self.dilations, self.kernel_size, gated=self.gated)
        return backbones.Convolutions(stack, _own(self.dropout, dropout))


@stored("dense")
@dataclass(frozen=True)
class Dense:
    """Fully connected layers with ReLUs, applied to each step's inputs. It keeps no state."""

    hidden: Sizes = None
    dropout: float | None = None

    def __post_init__(self) -> None:
        _sizes(self.hidden, 1)
        _require_shares(dropout=self.dropout)

    def build(self, width: int, dropout: float, inputs: int | None) -> backbones.Backbone:
        """The network, with the estimator's `width` and `dropout` where this leaves them open."""
        return backbones.DenseStack(_sizes(self.hidden, width), _own(self.dropout, dropout))


@stored("linear")
@dataclass(frozen=True)
class Linear:
    """No hidden layer: the output is linear in each step's inputs."""

    def build(self, width: int, dropout: float, inputs: int | None) -> backbones.Backbone:
        """The network."""
        return backbones.Identity(inputs or width)


def _own(setting: float | None, default: float) -> float:
    return default if setting is None else setting


Specification = Recurrent | WaveNet | Dense | Linear
Network = Specification | Module | Callable[[int], Module]


def build_backbone(network: Network, width: int, dropout: float, inputs: int | None = None) -> backbones.Backbone:
    """A fresh network from a specification, a user's module, or a function from input width to one.

    Args:
        inputs: The channels that it should take if it can; by default as many as its first layer has.
    """
    if isinstance(network, Specification):
        return network.build(width, dropout, inputs)
    if not callable(network) or network in (Recurrent, WaveNet, Dense, Linear):
        raise InputError(
            f"network must be like Recurrent('lstm'), WaveNet(), Dense() or Linear(), or a module, not {network!r}."
        )
    return backbones.Custom(network, inputs or width)
