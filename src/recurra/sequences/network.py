"""The network of a classifier or regressor: a reader, a backbone and a head, for each member."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm2d, Conv2d, Embedding, Linear, MaxPool2d, Module, ModuleList, ReLU, Sequential
from torch.nn import functional as F

from recurra import nn
from recurra.errors import InputError
from recurra.networks.backbones import Custom, DenseStack, RecurrentStack
from recurra.networks.specifications import Network, build_backbone
from recurra.nn._padding import real_steps
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.text import UNKNOWN, Text
from recurra.store.records import stored

READOUTS = ("last", "mean", "max")
_HIDDEN_WORDS = 0.2  # of tokens that training hides, so that the code for an unknown one is learned


@stored("sequence shape")
@dataclass(frozen=True)
class Shape:
    """What the data and the settings leave to be built.

    Attributes:
        network: None stands for the estimator's setting.
        readout: Empty for an output at each step.
        steps: The length of a typical sequence.
    """

    network: Network | None
    width: int
    dropout: float
    readout: tuple[str, ...]
    outputs: int
    members: int
    steps: int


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


class Member(Module):
    """Its state is the backbone's, and what the readout has gathered so far."""

    def __init__(
        self, shape: Shape, network: Network, encoding: StepEncoding, text: Text, frames: Module | None
    ) -> None:
        super().__init__()
        self.readout, self.dropout = shape.readout, shape.dropout
        self.reader, width = reader_for(encoding, text, frames)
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

    def forward(self, x: Tensor, lengths: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """`(batch, outputs)` for all that has been read, or `(batch, time, outputs)`. Later chunks may be empty."""
        inner, gathered = state or (None, None)
        x = x if self.reader is None else self.reader(x, lengths)
        y, inner = self.backbone(x if self.to_backbone is None else self.to_backbone(x), inner, lengths)
        stride = self.backbone.stride
        if self.readout:
            ends = -(-lengths // stride) if self.backbone.keeps_time else lengths.clamp(max=1)
            gathered = self._gather(y, ends.to(y.device), _at_ends(x, lengths) if self.skips else y[:, 0, :0], gathered)
            count, total, most, last, step = gathered
            found = {"last": last, "mean": total / count.clamp(min=1), "max": most}
            features = torch.cat([*(found[name] for name in self.readout), step], dim=1)
        else:
            features = torch.cat([y.repeat_interleave(stride, dim=1)[:, : x.shape[1]], x], dim=2) if self.skips else y
        return self.head(F.dropout(features, self.backbone.dropout, self.training)), (inner, gathered)

    def _gather(self, y: Tensor, lengths: Tensor, step: Tensor, before: Any) -> list[Tensor]:
        real, last = real_steps(lengths, y), _at_ends(y, lengths)
        if isinstance(self.backbone, RecurrentStack) and not self.backbone.causal:  # the backward half ends at step 0
            half = y.shape[2] // 2
            last = torch.cat([last[:, :half], y[:, 0, half:]], dim=1)
        count, total, most = (
            lengths[:, None].to(y),
            y.where(real, 0).sum(dim=1),
            y.where(real, -torch.inf).max(dim=1)[0],
        )
        if before is None:
            return [count, total, most, last, step]
        latest = (new.where(count > 0, old) for new, old in zip((last, step), before[3:], strict=True))
        return [before[0] + count, before[1] + total, torch.maximum(before[2], most), *latest]


def _at_ends(x: Tensor, lengths: Tensor) -> Tensor:
    return x[torch.arange(len(x)), (lengths - 1).clamp(min=0)]


class Members(ModuleList):
    """All read the same batch. Their outputs are stacked on a first axis."""

    def __init__(self, shape: Shape, network: Any, encoding: StepEncoding, text: Text, frames: Module | None) -> None:
        super().__init__(Member(shape, shape.network or network, encoding, text, frames) for _ in range(shape.members))

    @property
    def each(self) -> list[Member]:
        return list(self)  # type: ignore[arg-type]

    @property
    def first(self) -> Member:
        """The one to ask what they all are like."""
        return self.each[0]

    def forward(self, x: Tensor, lengths: Tensor, state: Any = None) -> tuple[Tensor, list[Any]]:
        outputs, states = zip(
            *(member(x, lengths, own) for member, own in zip(self, state or [None] * len(self), strict=True)),
            strict=True,
        )
        return torch.stack(outputs), list(states)
