"""Moves between a `PackedSequence` and a padded batch with one indexed copy each way."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def unpack(packed: PackedSequence) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `(time, batch, channels)` input in the caller's row order, its lengths, and where
    each packed row lies in its first two axes."""
    data, sizes = packed.data, packed.batch_sizes
    steps, batch = len(sizes), int(sizes[0])
    time, row = (torch.arange(batch) < sizes[:, None]).nonzero(as_tuple=True)
    if packed.sorted_indices is not None:
        row = packed.sorted_indices.cpu()[row]
    positions = (time * batch + row).to(data.device)
    padded = data.new_zeros(steps * batch, data.shape[1]).index_copy_(0, positions, data)
    return padded.unflatten(0, (steps, batch)), row.bincount(minlength=batch), positions


def repack(y: Tensor, positions: Tensor, like: PackedSequence) -> PackedSequence:
    """Undo `unpack` on a layer's output."""
    return PackedSequence(y.flatten(0, 1).index_select(0, positions), *like[1:])
