"""Operations along the last axis of a tensor, which is time. Each can be traced for export."""

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.predictors.tensors import possibly

LONGEST_BRIDGE = 3  # missing steps in a row; a window with a longer gap says nothing
DOUBLINGS = 8  # a value is held over a gap of up to two to this power
FOLDS = 5  # stretches of the normal data; each is judged by what is learned from the others
_NO_MATCH = 1e30  # the squared length of a reference that must not be anything's nearest
_DISTANCES_AT_ONCE = 1 << 18  # few enough to stay in the processor's cache


def delayed(x: Tensor, steps: int, start: float = 0.0) -> Tensor:
    """`x` as it was so many steps earlier, or later if they are negative. `start` stands in where there is none."""
    if steps < 0:
        return F.pad(x, (0, -steps), value=start)[..., -steps:]
    return F.pad(x, (steps, 0), value=start)[..., :-steps]


def moving_mean(x: Tensor, width: int) -> Tensor:
    """The mean of the last `width` steps, which is a power of two, with zeros before the first."""
    for doubling in range(width.bit_length() - 1):
        x = x + delayed(x, 1 << doubling)
    return x / width


def moving_max(x: Tensor, width: int, start: float = 0.0) -> Tensor:
    """The largest of the last `width` steps."""
    covered = 1
    while covered < width:
        steps = min(covered, width - covered)
        x = torch.maximum(x, delayed(x, steps, start))
        covered += steps
    return x


def despiked(x: Tensor) -> Tensor:
    """The median of the last three steps, in which a lone spike leaves no trace."""
    previous, earlier = delayed(x, 1), delayed(x, 2)
    return torch.maximum(torch.minimum(x, previous), torch.minimum(torch.maximum(x, previous), earlier))


def bridged(x: Tensor) -> Tensor:
    """`x` with straight lines across its short gaps. Up to any observed step, it depends on no later one."""
    if not possibly(x.isnan()):
        return x
    ends = []
    for direction in (1, -1):
        value, distance = x, torch.zeros_like(x)
        for _ in range(LONGEST_BRIDGE):
            distance = distance + value.isnan().to(x.dtype)
            value = torch.where(value.isnan(), delayed(value, direction, torch.nan), value)
        ends.append((value, distance))
    (before, since), (after, until) = ends
    return before + (after - before) * since / (since + until).clamp(min=1)


def held(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with the last value in place of each NaN, unless that is too long ago, and how many steps ago it is."""
    age = torch.zeros_like(x)
    for doubling in range(DOUBLINGS):
        steps, empty = 1 << doubling, x.isnan()
        age = torch.where(empty, delayed(age, steps) + steps, age)
        x = torch.where(empty, delayed(x, steps, torch.nan), x)
    return x, age


def nearest(windows: Tensor, references: Tensor) -> Tensor:
    """The mean squared difference between each window and the nearest reference.

    Args:
        windows: `(batch, channels, time, points)`.
        references: `(batch or 1, channels, points + 1, count)`, from `as_references`.
    """
    queries = F.pad(windows, (0, 1), value=1.0)
    if torch.jit.is_tracing() or queries[..., 0].numel() * references.shape[-1] <= _DISTANCES_AT_ONCE:
        least = (queries @ references).amin(dim=-1)
    else:
        references = references.expand(len(queries), -1, -1, -1)
        least = _least(queries.flatten(0, 1), references.flatten(0, 1)).view(windows.shape[:3])
    return (least + (windows * windows).sum(dim=-1)).clamp(min=0) / windows.shape[-1]


def nearest_elsewhere(windows: Tensor, references: Tensor, ends: Tensor, gap: int) -> Tensor:
    """`nearest` for the very series that the references come from, and NaN where nothing is left to match.

    Each fold of time matches only the references whose `ends`, which are in order, lie over `gap` steps outside it.
    """
    found, first = [], 0
    for fold in windows.tensor_split(FOLDS, dim=2):
        last = first + fold.shape[2]
        low, high = torch.searchsorted(ends, torch.tensor([first - gap, last + gap])).tolist()
        others = torch.cat([references[..., :low], references[..., high:]], dim=3)
        found.append(nearest(fold, others) if others.shape[3] else fold.new_full(fold.shape[:3], _NO_MATCH))
        first = last
    squares = torch.cat(found, dim=2)
    return squares.masked_fill(squares > _NO_MATCH**0.5, torch.nan)


def as_references(windows: Tensor, usable: Tensor) -> Tensor:
    """Windows in the form whose product with a window and a 1 is their squared distance, less its squared length."""
    lengths = torch.where(usable, (windows * windows).sum(dim=-1), _NO_MATCH)
    return torch.cat([-2 * windows.mT, lengths.unsqueeze(-2)], dim=-2)


def _least(queries: Tensor, references: Tensor) -> Tensor:
    """The least product of each query with a reference, a tile at a time."""
    rows, time, _ = queries.shape
    steps = max(1, min(time, _DISTANCES_AT_ONCE // references.shape[-1]))
    size = max(1, _DISTANCES_AT_ONCE // (steps * references.shape[-1]))
    least = queries.new_empty(rows, time)
    for first in range(0, time, steps):
        when = slice(first, first + steps)
        for row in range(0, rows, size):
            which = slice(row, row + size)
            least[which, when] = torch.bmm(queries[which, when], references[which]).amin(dim=-1)
    return least
