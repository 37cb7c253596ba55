"""The network of a classifier or regressor: a reader, a backbone and a head, for each member."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn import BatchNorm2d, Conv2d, Embedding, Linear, MaxPool2d, Module, ModuleList, ReLU, Sequential
from torch.nn import functional as F

from recurra import nn
from recurra.errors import InputError
from recurra.networks.backbones import Custom, DenseStack, RecurrentStack, State, at_ends
from recurra.networks.specifications import Network, build_backbone
from recurra.nn._padding import real_steps
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.text import UNKNOWN, Text
from recurra.store.records import stored

READOUTS = ("last", "mean", "max")
_HIDDEN_WORDS = 0.2  # of tokens that training hides, so that the code for an unknown one is learned
_LOWEST = -1e30  # below any output. Infinity would give NaN gradients for a row that has no step in a chunk.


@stored("sequence shape")
@dataclass(frozen=True)
class NetworkShape:
    """What the data and the settings leave to be built.

    Attributes:
        network: None stands for the estimator's setting.
        width, dropout: The backbone's, where its specification leaves them open.
        outputs: The size of the head.
        readout: Empty for an output at each step.
        steps: The length of a typical sequence.
        window: How many of the latest steps a stream reads by default. None stands for all.
        frame_features: The width of a frozen image module's output, which members then read in place of frames.
    """

    network: Network | None
    width: int
    dropout: float
    readout: tuple[str, ...]
    outputs: int
    members: int
    steps: int
    window: int | None = None
    frame_features: int | None = None


class Words(Module):
    """Embeddings of `(batch, time)` codes."""

    def __init__(self, tokens: int, text: Text, hidden_share: float = _HIDDEN_WORDS) -> None:
        super().__init__()
        self.hidden_share = hidden_share
        self.embedding = Embedding(tokens + 1, text.size if text.embeddings is None else text.embeddings.shape[1])
        with torch.no_grad():
            self.embedding.weight.mul_(0.1)
            if text.embeddings is not None:
                self.embedding.weight[1:] = torch.from_numpy(text.embeddings)
        self.embedding.requires_grad_(text.trainable)

    def forward(self, codes: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.training:
            codes = codes.where(torch.rand_like(codes) >= self.hidden_share, UNKNOWN)
        return self.embedding(codes.long())


def frame_layers(height: int, width: int, channels: int) -> Module:
    """Convolution, batch norm and ReLU, halving the frame each time until it is at most 4 by 4."""
    layers: list[Module] = []
    while not layers or max(height, width) > 4:
        size, stride = 16 if not layers else 32, 1 + (max(height, width) > 16)
        layers += [Conv2d(channels, size, 3, stride, 1, bias=False), BatchNorm2d(size), ReLU()]
        layers += [MaxPool2d(2, ceil_mode=True)] * (stride == 1)
        height, width, channels = -(-height // 2), -(-width // 2), size
    return Sequential(*layers)


def is_frozen(module: Module) -> bool:
    """Whether training leaves all of its parameters alone."""
    return not any(parameter.requires_grad for parameter in module.parameters())


def reader_for(
    encoding: StepEncoding, text: Text, frames: Module | None, hidden_share: float = _HIDDEN_WORDS
) -> tuple[Module | None, int]:
    """What turns a step of text or video into a vector, and the width of a step after it."""
    if encoding.vocabulary:
        words = Words(len(encoding.vocabulary.known), text, hidden_share)
        return words, words.embedding.embedding_dim
    if encoding.kind == "numbers":
        return None, encoding.width
    reader = nn.PerFrame(frame_layers(*encoding.shape) if frames is None else copy.deepcopy(frames))
    try:
        with torch.no_grad():
            return reader, reader.eval()(torch.ones(1, 1, *encoding.shape)).shape[2]
    except RuntimeError as error:
        raise InputError(
            f"frames must take (frames, channels, height, width) images of {encoding.shape}: {error}"
        ) from error


class MemberNetwork(Module):
    """One network. Its state is the backbone's, and the sum and maximum that its readout has gathered."""

    def __init__(
        self, shape: NetworkShape, network: Network, encoding: StepEncoding, text: Text, frames: Module | None
    ) -> None:
        super().__init__()
        self.readout = shape.readout
        self.reader, width = (
            (None, shape.frame_features) if shape.frame_features else reader_for(encoding, text, frames)
        )
        self.backbone = backbone = build_backbone(network, shape.width, shape.dropout, width)
        if isinstance(backbone, Custom):
            backbone.probe(min(max(shape.steps, 2), 1000))
            if not (backbone.keeps_time or self.readout):
                raise InputError("output='step' needs a network that returns (batch, time, features).")
        if isinstance(backbone, RecurrentStack):
            backbone.remember(shape.steps)
        self.to_backbone = (
            Linear(width, backbone.inputs) if backbone.inputs != width or isinstance(backbone, DenseStack) else None
        )
        # Between its outputs a strided backbone lags behind, so the head sees the step itself too.
        self.skips = backbone.stride > 1 and (not self.readout or "last" in self.readout)
        self.head = Linear(backbone.outputs * max(1, len(self.readout)) + width * self.skips, shape.outputs)

    def forward(self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, outputs)` for all that has been read, or `(batch, time, outputs)`: see `Backbone.advance`."""
        features, state = self.features(x, state, count, lengths)
        return self.head(F.dropout(features, self.backbone.dropout) if self.training else features), state

    def train(self, mode: bool = True) -> Self:
        """The frozen parts of an image module stay in evaluation mode, so that their batch norm does not move."""
        super().train(mode)
        for module in self.reader.modules() if isinstance(self.reader, nn.PerFrame) else ():
            if list(module.parameters()) and is_frozen(module):
                module.eval()
        return self

    def features(self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None) -> tuple[Tensor, State]:
        """What the head reads."""
        backbone = self.backbone
        x = x if self.reader is None else self.reader(x, lengths)
        inputs = x if self.to_backbone is None else self.to_backbone(x)
        if self.readout:
            features, state = self._summed_up(inputs, state, count, lengths)
        else:
            features, state = backbone.each_step(inputs, state, count, lengths)
        if self.skips:
            features = torch.cat([features, at_ends(x, lengths) if self.readout else x], dim=-1)
        return features, state

    def _summed_up(self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None) -> tuple[Tensor, State]:
        backbone = self.backbone
        y, ends, after = backbone.advance(x, state, count, lengths)
        if not backbone.keeps_time:
            return y[:, 0].repeat(1, len(self.readout)), after
        real, found = None if ends is None else real_steps(ends, y), {"last": backbone.summary(y, ends, after)}
        if "mean" in self.readout:
            total = (y if real is None else y.where(real, 0)).sum(dim=1).double()
            after["total"] = state["total"] + total if state else total
            outputs = (counted_steps(x, count, lengths) + (backbone.stride - 1)) // backbone.stride
            found["mean"] = (after["total"] / outputs.clamp(min=1)[:, None].to(total)).float()
        if "max" in self.readout:
            most = (y if real is None else y.where(real, _LOWEST)).amax(dim=1)
            if count is not None:
                most = torch.maximum(most, state["most"].where(count[:, None].to(y.device) > 0, _LOWEST))
            after["most"] = found["max"] = most
        return torch.cat([found[name] for name in self.readout], dim=1), after


def counted_steps(x: Tensor, count: Tensor | None, lengths: Tensor | None) -> Tensor:
    """How many steps each row has read once it has read the chunk `x`."""
    before = torch.zeros(x.shape[0], dtype=torch.int64) if count is None else count
    return before + (x.shape[1] if lengths is None else lengths)


class Members(ModuleList):
    """The networks of an ensemble, which all read the same batch."""

    @property
    def first(self) -> MemberNetwork:
        """The one to ask what they all are like."""
        return cast(MemberNetwork, self[0])

    def forward(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """Their scores, as `(batch, members, outputs)` or `(batch, time, members, outputs)`, and the new state."""
        return self._each(MemberNetwork.__call__, x, state, lengths)

    def features(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """What their heads read, side by side, and the new state."""
        features, after = self._each(MemberNetwork.features, x, state, lengths)
        return features.flatten(-2), after

    def _each(
        self, method: Callable[..., tuple[Tensor, State]], x: Tensor, state: State, lengths: Tensor | None
    ) -> tuple[Tensor, State]:
        count, found, owns = state.get("count"), [], defaultdict[str, State](dict)
        after = {"count": counted_steps(x, count, lengths)}
        for name, rows in state.items():
            owner, _, key = name.partition("_")
            owns[owner][key] = rows
        for i, member in enumerate(self):
            outputs, own = method(member, x, owns[owner := f"member{i}"], count, lengths)
            found.append(outputs)
            for key, rows in own.items():
                after[f"{owner}_{key}"] = rows
        return torch.stack(found, dim=-2), after
