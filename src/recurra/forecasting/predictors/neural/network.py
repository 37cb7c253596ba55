"""The forecasting network. It learns a correction to the rules, and how wide its errors run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ReLU, Sequential
from torch.nn import functional as F

from recurra import nn
from recurra.forecasting.predictors.neural.encoding import Columns, Encoding
from recurra.forecasting.predictors.neural.lags import Inputs
from recurra.kernels._dense import dense
from recurra.networks.backbones import Backbone, Custom, Identity, SequenceDropout
from recurra.networks.members import MemberLinear, MemberModules
from recurra.networks.specifications import Network, build_backbone
from recurra.store.records import stored

_UNKNOWN_SHARE = 0.005  # of the labels that training hides, so that the code for an unknown one is learned
_UNKNOWN_STATIC_SHARE = 0.1  # more, since a window has only one, and new series often bring new ones
_LABEL_WIDTH = 6  # the size of a label's vector
_EFFECTS = 4  # the numbers that all that is known ahead about a step is reduced to, which keeps the head small
_EFFECT_UNITS = 64  # of the hidden layer that computes them


@stored("network layout")
class Layout(NamedTuple):
    """The sizes that, with a specification, say how to build a network.

    Attributes:
        inputs: The width of `Inputs.fixed`.
        steps: The steps ahead that it forecasts at once.
        window: The steps that it runs over in training.
        width, dropout: The backbone's, where its specification leaves them open.
        hidden: The size of the input layer and of the head.
        widths: How many widths of its error it gives for each step.
        decoder: Whether a recurrent layer is unrolled over the steps ahead, in place of the dense head.
    """

    members: int
    inputs: int
    steps: int
    window: int
    width: int
    hidden: int
    dropout: float
    widths: int
    decoder: bool


def new_backbone(specification: Network, width: int, dropout: float, window: int) -> Backbone:
    """An untrained backbone whose last output is at the last step of a window."""
    backbone = build_backbone(specification, width, dropout)
    backbone.from_end = True
    if isinstance(backbone, Custom):
        backbone.probe(window)
    return backbone


class _Labels(Module):
    """One learned vector for each member and each label of each categorical column."""

    firsts: Tensor

    def __init__(self, members: int, columns: Columns, hidden_share: float) -> None:
        super().__init__()
        sizes = torch.tensor([len(labels) + 1 for labels in columns.vocabularies.values()]).repeat(members)
        self.width, self.hidden_share = _LABEL_WIDTH * len(columns.vocabularies), hidden_share
        if self.width:
            firsts = sizes.cumsum(0) - sizes
            self.register_buffer("firsts", firsts.view(members, 1, -1))
            self.table = Parameter((torch.randn(int(sizes.sum()), _LABEL_WIDTH) / 2).index_fill_(0, firsts, 0))

    def forward(self, codes: Tensor) -> Tensor:
        if self.training:
            codes = codes * (torch.rand(codes.shape, device=codes.device) >= self.hidden_share)
        rows = codes.long().reshape(self.firsts.shape[0], -1, codes.shape[-1]) + self.firsts
        return self.table.index_select(0, rows.flatten()).view(*codes.shape[:-1], self.width)


class Known(NamedTuple):
    """What is known ahead about some steps, `(batch, time, ...)`, and the network's summary of its effects."""

    inputs: Tensor
    effects: Tensor | None


class ForecastNetwork(Module):
    """An input layer, a backbone, and a head for some steps ahead, for each member of an ensemble.

    All targets share these weights. A batch holds each member's rows in turn.

    Args:
        rule: `(season + lags, horizon)`, the linear rule that it corrects.

    Attributes:
        looks_ahead: Whether the head reads what is known of the steps ahead.
    """

    carried: Tensor

    def __init__(self, specification: Network, layout: Layout, encoding: Encoding, rule: Tensor) -> None:
        super().__init__()
        self.layout, self.encoding, self.members, self.steps = layout, encoding, layout.members, layout.steps
        backbones = [
            new_backbone(specification, layout.width, layout.dropout, layout.window) for _ in range(layout.members)
        ]
        self.backbones, backbone, hidden = MemberModules(backbones), backbones[0], layout.hidden
        self.linear, linear = isinstance(backbone, Identity), partial(MemberLinear, self.members)
        self.past = _Labels(self.members, encoding.past, _UNKNOWN_SHARE)
        self.future = _Labels(self.members, encoding.future, _UNKNOWN_SHARE)
        self.static = _Labels(self.members, encoding.static, _UNKNOWN_STATIC_SHARE)

        known, effects = encoding.known_width + self.future.width, 0
        self.effects: Module | None = None
        if encoding.future.size or encoding.holidays:
            effects = _EFFECTS
            self.effects = (
                linear(known, effects)
                if self.linear
                else Sequential(linear(known, _EFFECT_UNITS), ReLU(), linear(_EFFECT_UNITS, effects))
            )
            self._prepare_regression(rule[:, : self.steps])
        self.from_fixed = linear(layout.inputs, hidden)
        learned = self.past.width + self.static.width + effects
        self.from_learned = linear(learned, hidden, bias=False) if learned else None
        self.to_backbone = linear(hidden, backbone.inputs)
        self.drop = SequenceDropout(backbone.dropout)
        self.skip = linear(len(rule), self.steps, bias=False, zero=True)

        self.features, self.decoder = hidden + backbone.outputs, None
        self.looks_ahead = bool(effects or layout.decoder)
        if layout.decoder:
            size, cell = backbone.outputs, getattr(nn, getattr(backbone, "cell", "gru").upper())
            self.decoder = MemberModules(cell(size + 2 + known + effects, size, batch_first=True) for _ in backbones)
            self.hidden, self.out = linear(self.features, 2 * size), linear(size, 1 + layout.widths, zero=True)
        else:
            self.hidden = linear(self.features + effects * self.steps, hidden)
            self.out = linear(hidden, self.steps * (1 + layout.widths) + 1, zero=True)

    def _prepare_regression(self, rule: Tensor) -> None:
        """Make the matrix from an effect's last `season + lags` values to the rule's forecast of it."""
        season, lags = self.encoding.season, self.encoding.lags
        values = torch.eye(season + lags)
        level, changes = values[:, lags:].mean(dim=1, keepdim=True), values[:, season:] - values[:, :lags]
        carried = level + torch.cat([values[:, lags:] - level, changes], dim=1) @ rule
        self.register_buffer("carried", carried, persistent=False)

    def forward(self, inputs: Inputs, state: object = None, *, every: int) -> tuple[Tensor, Tensor, object]:
        """Forecast from the last step of each window and from `every` so many before it, a multiple of the stride.

        `Inputs.future` must run from the reach before the window to the last step ahead.

        Returns:
            What `head` returns, and the backbones' state.
        """
        (batch, targets), steps, reach = inputs.fixed.shape[:2], int(inputs.fixed.shape[2]), self.encoding.reach
        known = self.known(inputs.future)
        x = self.embedded(inputs, None if known.effects is None else known.effects[:, reach : reach + steps])
        y, state = self.backbones(self.to_backbone(x).flatten(0, 1), state)
        y, stride = y.view(batch, targets, *y.shape[1:]), self.backbones.first.stride

        def at(tensor: Tensor) -> Tensor:
            return tensor if every == 1 else tensor[:, :, (steps - 1) % every :: every]

        if every >= steps:  # a user's module may have just the one output
            y = y[:, :, -1:]
        elif every > stride:
            y = y[:, :, (y.shape[2] - 1) % (every // stride) :: every // stride]
        features, lags = torch.cat([at(x), y], dim=3), at(inputs.fixed)[..., : reach + 1]
        return *self.head(features, lags, at(inputs.running), known, steps, at), state

    def known(self, future: Tensor) -> Known:
        """Read what `Encoding.known_ahead` gives."""
        if self.future.width:
            width = self.encoding.known_width
            future = torch.cat([future[..., :width], self.future(future[..., width:])], dim=2)
        if isinstance(self.effects, Sequential):  # its ReLU is fused with the layer before
            return Known(future, self.effects[2](self.effects[0](future, relu=True)))
        return Known(future, None if self.effects is None else self.effects(future))

    def embedded(self, inputs: Inputs, effects: Tensor | None) -> Tensor:
        """The output of the input layer, `(batch, targets, steps, hidden)`, given the effects at those steps."""
        if self.from_learned is None:
            return self._activated(self.from_fixed, inputs.fixed)
        learned = [] if effects is None else [effects]
        if inputs.past is not None:
            learned.append(self.past(inputs.past))
        if inputs.static is not None:
            learned.append(self.static(inputs.static)[:, None].expand(-1, inputs.fixed.shape[2], -1))
        learned_part = self.from_learned(learned[0] if len(learned) == 1 else torch.cat(learned, dim=2))
        x = self.from_fixed(inputs.fixed) + learned_part[:, None]
        return x if self.linear else self.drop(x.relu())

    def head(
        self,
        features: Tensor,
        lags: Tensor,
        running: Tensor,
        known: Known | None,
        steps: int = 1,
        at: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> tuple[Tensor, Tensor]:
        """Forecast from some origins, which `at` chooses among the `steps` of a window.

        Args:
            features, lags, running: `(batch, targets, origins, ...)`: the outputs of the input layer and the backbone,
                the squashed lags, and `Inputs.running`.
            known: From the reach before the window to the last step ahead. It is needed if the network `looks_ahead`.

        Returns:
            The correction `(batch, targets, origins, steps ahead)` in scales, and the logarithm of how much wider than
            the rules' its errors are, with a further axis of `Layout.widths`.
        """
        reach, widths, effects = self.encoding.reach, self.layout.widths, None if known is None else known.effects

        def ahead(values: Tensor) -> Tensor:
            """`(batch, targets, origins, features, steps ahead)`."""
            values = values[:, None, reach + 1 : reach + steps + self.steps]
            return at(values.unfold(2, self.steps, 1)).expand(-1, self.encoding.targets, -1, -1, -1)

        point, gate = self.skip(lags), None
        if self.decoder is not None and known is not None:
            both = known.inputs if effects is None else torch.cat([known.inputs, effects], dim=2)
            out = self._decode(self.decoder, features, point, ahead(both))
        else:
            both = features if effects is None else torch.cat([features, ahead(effects).flatten(3)], dim=3)
            out, gate = self.out(self._activated(self.hidden, both)).split([self.steps * (1 + widths), 1], dim=3)
            out = out.view(*out.shape[:3], 1 + widths, self.steps)
        correction, log_width = out.split([1, widths], dim=3)
        point = point + correction.squeeze(3)
        if effects is not None:
            around = at(effects[:, None, : reach + steps + self.steps, 0].unfold(2, reach + 1 + self.steps, 1))
            size = 1.5 * running  # an effect keeps its size when the recent changes grow or shrink
            size = size if gate is None or self.linear else size * (1 + gate)
            point = torch.addcmul(point, self._regression(around), size)
        return point, log_width.mT

    def _regression(self, effect: Tensor) -> Tensor:
        """The first effect on the steps ahead, less what the rule and the skip already carry over from its lags."""
        size = self.encoding.reach + 1
        if lag := self.encoding.difference:  # the first few values have nothing to be compared with
            effect = F.pad(effect[..., lag:] - effect[..., :-lag], (min(lag, size + self.steps), 0))
        earlier, later = effect.split([size, self.steps], dim=3)
        # The skip's weight on a seasonal change counts for the later of its two values, and against the earlier.
        on_changes = self.skip.weight[:, (season := self.encoding.season) :]
        skipped = F.pad(on_changes, (0, 0, season, 0)) - F.pad(on_changes, (0, 0, 0, season))
        return later - dense(earlier, self.carried + skipped, None)

    def _activated(self, layer: MemberLinear, x: Tensor) -> Tensor:
        return layer(x) if self.linear else layer(x, True, self.drop.mask(x, self.layout.hidden))

    def _decode(self, decoder: MemberModules, features: Tensor, point: Tensor, known: Tensor) -> Tensor:
        """`(batch, targets, origins, 1 + widths, steps ahead)`."""
        start, summary = self.hidden(features).flatten(0, 2).chunk(2, dim=1)
        progress = torch.linspace(0, 1, self.steps).to(point).expand_as(point)
        each = torch.cat([torch.stack([point, progress], dim=3), known], dim=3).flatten(0, 2).mT
        inputs = torch.cat([each, summary[:, None].expand(-1, self.steps, -1)], dim=2)
        starts = start.reshape(self.members, 1, -1, start.shape[1]).unbind(0)
        y, _ = decoder(inputs, [(c.tanh(), c) if isinstance(decoder.first, nn.LSTM) else c.tanh() for c in starts])
        return self.out(self.drop(y)).mT.reshape(*features.shape[:3], -1, self.steps)
