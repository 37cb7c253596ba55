"""The network of an encoder-decoder."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.nn import functional as F

from recurra.networks.specifications import Recurrent
from recurra.nn._padding import real_steps
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.network import reader_for
from recurra.sequences.text import UNKNOWN, Text

_WIDTH = 64
_NOISE = 0.1  # on the numbers that are fed back in training, so that the decoder's own errors do not derail it


class Translator(Module):
    """The decoder reads its last output beside a summary of the input, then attends to the input (Luong et al., 2015).

    The last of its outputs at a step is the logit of stopping there. Before it come the tokens', or the numbers.
    """

    def __init__(
        self, spec: Recurrent, given: StepEncoding, wanted: StepEncoding, text: Text, output_text: Text
    ) -> None:
        super().__init__()
        self.reader, inputs = reader_for(given, text, None, 0.01)
        self.words, fed = reader_for(wanted, output_text, None, 0)
        self.encoder = spec.build(_WIDTH, 0, inputs)
        size = self.encoder.outputs
        self.decoder = replace(spec, bidirectional=False, conv=None).build(_WIDTH, 0, fed + 1 + size)
        self.query, self.hidden = (
            Linear(self.decoder.outputs, size, bias=False),
            Linear(self.decoder.outputs + size, 2 * _WIDTH),
        )
        self.out = Linear(2 * _WIDTH, 1 + (len(wanted.vocabulary.known) + 1 if wanted.vocabulary else fed))
        self.step_shape = wanted.shape

    def _encode(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The encoder's outputs, which of them are real, and their mean."""
        memory, _ = self.encoder(x if self.reader is None else self.reader(x, lengths), None, lengths)
        real = real_steps(-(-lengths // self.encoder.stride), memory)
        return memory, real, memory.sum(dim=1, keepdim=True) / real.sum(dim=1, keepdim=True)

    def _steps(self, before: Tensor, first: bool, encoded: tuple[Tensor, ...], state: Any) -> tuple[Tensor, Any]:
        """The outputs that follow the steps `before`, of which the `first` is a blank."""
        memory, real, summary = encoded
        fed = (
            before.nan_to_num(0) + _NOISE * self.training * torch.randn_like(before)
            if self.words is None and self.training
            else before
        )
        fed = fed if self.words is None else self.words(fed)
        start = F.pad(fed.new_full((len(fed), 1, 1), float(first)), (0, 0, 0, fed.shape[1] - 1))
        y, state = self.decoder(
            torch.cat([fed.nan_to_num(0), start, summary.expand(-1, fed.shape[1], -1)], dim=2), state
        )
        attention = (self.query(y) @ memory.mT).where(real.mT, -torch.inf).softmax(dim=2)
        return self.out(self.hidden(torch.cat([y, attention @ memory], dim=2)).tanh()), state

    def loss(self, x: Tensor, lengths: Tensor, y: Tensor, counts: Tensor) -> Tensor:
        """The mean over the steps of `y` and its stop, each given the true steps before it."""
        blank = torch.zeros_like(y[:, :1])
        out, _ = self._steps(torch.cat([blank, y], dim=1), True, self._encode(x, lengths), None)
        steps, y = torch.arange(out.shape[1], device=y.device), torch.cat([y, blank], dim=1)
        counts = counts.to(y.device)
        stops = steps == counts[:, None]
        if self.words is not None:
            each = F.cross_entropy(out.mT, y.long().where(~stops, out.shape[2] - 1), reduction="none")
        else:
            errors = (out[..., :-1] - y).where(~(y.isnan() | stops[..., None]), 0)
            each = errors.square().mean(dim=2) + F.binary_cross_entropy_with_logits(
                out[..., -1], stops.float(), reduction="none"
            )
        return each.where(steps <= counts[:, None], 0).sum() / (counts + 1).sum()

    @torch.no_grad()
    def decode(self, x: Tensor, lengths: Tensor, most: int) -> list[np.ndarray]:
        """For each row, the likeliest step after step until it stops: codes of tokens, or numbers."""
        encoded, state, step = self._encode(x, lengths), None, x.new_zeros(len(x), 1, *self.step_shape)
        steps, counts, going = [], torch.zeros(len(x), dtype=torch.long), torch.ones(len(x))
        for t in range(most):
            out, state = self._steps(step, t == 0, encoded, state)
            if self.words is None:  # it stops once it has more likely stopped than not
                step, going = out[..., :-1], going * (-out[:, 0, -1]).sigmoid() if t else going
            else:
                out[..., UNKNOWN] = out[..., UNKNOWN] if t == 0 else -torch.inf  # alone, it is an empty string
                step = out.argmax(dim=2).clamp(max=out.shape[2] - 2)
                going = going * (out[:, 0].argmax(dim=1) < out.shape[2] - 1)
            steps.append(step)
            counts += going > 0.5
            if not (going > 0.5).any():
                break
        return [row[:count].numpy() for row, count in zip(torch.cat(steps, dim=1), counts, strict=True)]
