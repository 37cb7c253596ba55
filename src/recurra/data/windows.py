"""Windows of a panel as a PyTorch data set, for people with their own training loop."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from recurra.data.panel import as_panel
from recurra.errors import InputError, require_counts


class Windows(Dataset[tuple[Tensor, Tensor]]):
    """Pairs of inputs and the targets that follow them. Each is cut out when it is asked for.

    Values are not scaled. No window crosses from one series to another or has a missing value.

    Args:
        data: A `Panel`, or a frame or file whose columns need no naming.
        window: Steps of input.
        horizon: Steps of target.
        every_step: Whether the targets are those after every step of the window, as
            `(window, horizon, targets)`, or only after its last, as `(horizon, targets)`.
        stride: Steps from one window to the next.

    Attributes:
        columns: The inputs' names: targets, `past` columns, `future` columns at each step ahead
            ("price+1"), then `static` columns. Labels are one-hot ("day_type+1=W"), over all those
            of the panel's source, so parts of one panel agree.
    """

    def __init__(
        self, data: object, window: int, horizon: int = 1, *, every_step: bool = False, stride: int = 1
    ) -> None:
        require_counts(window=window, horizon=horizon, stride=stride)
        self.panel = panel = as_panel(data)
        self.window, self.horizon, self.every_step = window, horizon, every_step
        roles, grid = panel.roles, panel.grid
        self._sources = [(name, 0) for name in roles.targets + roles.past]
        self._sources += [(name, ahead) for ahead in range(1, horizon + 1) for name in roles.future]
        self._sources += [(name, 0) for name in roles.static]
        self.columns = [
            name + f"+{ahead}" * bool(ahead) + label
            for name, ahead in self._sources
            for label in ([f"={label}" for label in grid.labels[name]] if name in grid.labels else [""])
        ]

        sizes = np.diff(grid.offsets)
        positions = np.arange(grid.offsets[-1]) - np.repeat(grid.offsets[:-1], sizes)
        firsts = np.flatnonzero(
            (positions % stride == 0) & (positions + window + horizon <= np.repeat(panel.lengths, sizes))
        )
        for name in roles.targets + roles.covariates:
            missing = np.isnan(np.repeat(grid.values[name], sizes) if name in roles.static else grid.values[name])
            before = np.r_[0, np.cumsum(missing)]
            end = window if name in roles.past else window + horizon
            firsts = firsts[before[firsts + end] == before[firsts + (name in roles.future)]]
        if not len(firsts):
            raise InputError(
                f"No series has {window + horizon} steps in a row without a missing value. Shorten the window."
            )
        self._firsts = firsts

    def __len__(self) -> int:
        return len(self._firsts)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Float32 inputs `(window, columns)`, and targets."""
        grid, first = self.panel.grid, self._firsts[index]
        rows, parts = first + np.arange(self.window), []
        for name, ahead in self._sources:
            static = name in self.panel.roles.static
            values = grid.values[name][
                np.full(self.window, grid.offsets.searchsorted(first, "right") - 1) if static else rows + ahead
            ]
            parts.append(
                values[:, None] == np.arange(len(grid.labels[name])) if name in grid.labels else values[:, None]
            )
        targets = self.panel.y[(rows[:, None] if self.every_step else rows[-1]) + 1 + np.arange(self.horizon)]
        return torch.tensor(np.hstack(parts), dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)
