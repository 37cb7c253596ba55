"""The forecasting network: it learns a correction to the anchor, and how wide its errors run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ReLU, Sequential
from torch.nn import functional as F

from recurra import nn
from recurra.forecasting.encoding import Columns, Encoding
from recurra.forecasting.lags import Inputs
from recurra.networks.backbones import Backbone, Identity, SequenceDropout
from recurra.networks.members import MemberLinear, MemberModules, per_member
from recurra.store.records import stored

_UNKNOWN_SHARE = 0.005  # of labels that training hides, so that the code for an unknown one is learned
_LABEL_WIDTH = 6
_EFFECTS = 4  # what the known covariates of a step are boiled down to
_EFFECT_UNITS = 64

Pick = Callable[[Tensor], Tensor]  # chooses positions of (batch, targets, steps, ...)


def last_position(x: Tensor) -> Tensor:
    """The `Pick` of each window's end."""
    return x[:, :, -1:]


@stored("Layout")
class Layout(NamedTuple):
    """The sizes that, with the settings, say how to build a network.

    Attributes:
        sizes: The widths of `Inputs.fixed` and `Inputs.known`.
        width, dropout: The backbone's, where its specification leaves them open.
        hidden: The size of the input layer and of the head.
        widths: How many error widths it gives for each step.
        decoder: Unroll a recurrent layer over the steps ahead, in place of the dense head.
    """

    members: int
    sizes: tuple[int, int]
    width: int
    hidden: int
    dropout: float
    widths: int
    decoder: bool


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
        rows = codes.reshape(len(self.firsts), -1, codes.shape[-1]) + self.firsts
        return self.table.index_select(0, rows.flatten()).view(*codes.shape[:-1], self.width)


class ForecastNetwork(Module):
    """An input layer, a backbone, and a head for some steps ahead, for each member of an ensemble.

    All targets share these weights. A batch holds each member's rows in turn.

    Args:
        backbones: One for each member.
        anchor: `(season + lags, steps)`, the linear rule that it corrects.
    """

    anchor: Tensor
    to_plain_lags: Tensor
    regression: Tensor

    def __init__(self, backbones: Sequence[Backbone], encoding: Encoding, anchor: Tensor, layout: Layout) -> None:
        super().__init__()
        self.members, sizes, _, hidden, _, widths, decoder = self.layout = layout
        self.encoding, self.steps, self.widths = encoding, anchor.shape[1], widths
        self.backbones, backbone = MemberModules(backbones), backbones[0]
        self.linear, linear = isinstance(backbone, Identity), partial(MemberLinear, self.members)
        self.register_buffer("anchor", anchor.contiguous())
        self.past = _Labels(self.members, encoding.past, _UNKNOWN_SHARE)
        self.future = _Labels(self.members, encoding.future, _UNKNOWN_SHARE)
        self.static = _Labels(self.members, encoding.static, 20 * _UNKNOWN_SHARE)

        known, effects = sizes[1] + self.future.width, 0
        self.effects: Module | None = None
        if encoding.future.width or self.future.width or encoding.holidays:
            effects = _EFFECTS
            self.effects = (
                linear(known, effects)
                if self.linear
                else Sequential(linear(known, _EFFECT_UNITS), ReLU(), linear(_EFFECT_UNITS, effects))
            )
            self._prepare_regression()
        self.from_fixed = linear(sizes[0], hidden)
        learned = self.past.width + self.static.width + effects
        self.from_learned = linear(learned, hidden, bias=False) if learned else None
        self.to_backbone = linear(hidden, backbone.inputs)
        self.drop = SequenceDropout(backbone.dropout)
        self.skip = linear(len(anchor), self.steps, bias=False, zero=True)

        features, self.decoder = hidden + backbone.outputs, None
        if decoder:
            size, cell = backbone.outputs, getattr(nn, getattr(backbone, "cell", "gru").upper())
            self.decoder = MemberModules(cell(size + 2 + known + effects, size, batch_first=True) for _ in backbones)
            self.hidden, self.out = linear(features, 2 * size), linear(size, 1 + widths, zero=True)
        else:
            self.hidden = linear(features + effects * self.steps, hidden)
            self.out = linear(hidden, self.steps * (1 + widths) + 1, zero=True)

    def _prepare_regression(self) -> None:
        """The known covariates' effect on the steps ahead counts only as far as the lags do not
        already carry it. So the rule of the anchor, and then of the skip, is applied to the effect's
        own lags and taken off. These matrices act on its values from `reach` before to `steps` after."""
        season, lags = self.encoding.season, self.encoding.lags
        values = torch.eye(season + lags + self.steps)
        if lag := self.encoding.difference:  # the first few have nothing to be compared with
            values = F.pad(values[:, lag:] - values[:, :-lag], (min(lag, len(values)), 0))
        last = values[:, lags : lags + season]
        level, changes = last.mean(dim=1, keepdim=True), values[:, season : season + lags] - values[:, :lags]
        self.register_buffer("to_plain_lags", F.pad(changes, (season, 0)), persistent=False)
        carried = level + torch.cat([last - level, changes], dim=1) @ self.anchor
        self.register_buffer("regression", values[:, season + lags :] - carried, persistent=False)

    def forward(self, inputs: Inputs, state: Any = None, pick: Pick | None = None) -> tuple[Tensor, Tensor, Any]:
        """Forecast from every position that the backbone has an output for, or from those of `pick`.

        Returns:
            The correction `(batch, targets, positions, steps)` in spreads; the logarithm of how much
            wider than usual its errors are, with a last axis of `widths`; and the backbones' state.
        """
        batch, targets, steps, _ = inputs.fixed.shape
        reach = self.encoding.reach
        known = torch.cat([inputs.known, self.future(inputs.future)], dim=2) if self.future.width else inputs.known
        effects = None if self.effects is None else self.effects(known)
        learned = [] if effects is None else [effects[:, reach : reach + steps]]
        learned += [self.past(inputs.past)] if self.past.width else []
        learned += [self.static(inputs.static)[:, None].expand(-1, steps, -1)] if self.static.width else []

        x = self.from_fixed(inputs.fixed)
        if self.from_learned is not None:
            x = x + self.from_learned(learned[0] if len(learned) == 1 else torch.cat(learned, dim=2))[:, None]
        x = self._activate(x)
        y, state = self.backbones(self.to_backbone(x).flatten(0, 1), state)
        y = y.unflatten(0, (batch, targets))
        stride = self.backbones.first.stride if y.shape[2] > 1 else steps

        def at(tensor: Tensor) -> Tensor:
            tensor = tensor if stride == 1 else tensor[:, :, (steps - 1) % stride :: stride]
            return tensor if pick is None else pick(tensor)

        def ahead(values: Tensor) -> Tensor:
            """`(batch, targets, positions, features, steps ahead)`, from values at every step of the window."""
            values = values[:, None, reach + 1 : reach + steps + self.steps]
            return at(values.unfold(2, self.steps, 1)).expand(-1, targets, -1, -1, -1)

        point = self.skip(at(inputs.fixed)[..., : len(self.anchor)])
        features = [at(x), y if pick is None else pick(y)]
        gate: Tensor | float = 0.0
        if self.decoder is not None:
            out = self._decode(
                torch.cat(features, dim=3),
                point,
                ahead(known if effects is None else torch.cat([known, effects], dim=2)),
            )
        else:
            hidden = self.hidden(
                torch.cat(features if effects is None else [*features, ahead(effects).flatten(3)], dim=3)
            )
            out, gate = self.out(self._activate(hidden)).split([self.steps * (1 + self.widths), 1], dim=3)
            out = out.unflatten(3, (1 + self.widths, self.steps))
        correction, log_width = out.split([1, self.widths], dim=3)
        point = point + correction.squeeze(3)
        if effects is not None:
            around = effects[:, None, : reach + steps + self.steps, 0].unfold(2, len(self.regression), 1)
            effect = per_member(at(around), self.regression - self.to_plain_lags @ self.skip.weight)
            size = 1.5 * at(inputs.scale)  # an effect keeps its size when the recent spread changes
            point = torch.addcmul(point, effect, size if self.linear else size * (1 + gate))
        return point, log_width.mT, state

    def _activate(self, x: Tensor) -> Tensor:
        return x if self.linear else self.drop(F.relu(x))

    def _decode(self, features: Tensor, point: Tensor, known: Tensor) -> Tensor:
        """`(batch, targets, positions, 1 + widths, steps)`."""
        assert self.decoder is not None
        start, summary = self.hidden(features).flatten(0, 2).chunk(2, dim=1)
        progress = torch.linspace(0, 1, self.steps).to(point).expand_as(point)
        each = torch.cat([torch.stack([point, progress], dim=3), known], dim=3).flatten(0, 2).mT
        inputs = torch.cat([each, summary[:, None].expand(-1, self.steps, -1)], dim=2)
        starts = start[None].chunk(self.members, dim=1)
        y, _ = self.decoder(
            inputs, [(c.tanh(), c) if isinstance(self.decoder.first, nn.LSTM) else c.tanh() for c in starts]
        )
        return self.out(self.drop(y)).mT.unflatten(0, features.shape[:3])
