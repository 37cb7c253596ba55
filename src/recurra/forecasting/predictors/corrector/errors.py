"""`PastErrors`: the pretrained network's errors on the user's data. It has seen none, so all are out of sample."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.corrector.network import CorrectorInputs, as_rows, corrected
from recurra.forecasting.predictors.corrector.predictor import Reader
from recurra.forecasting.predictors.runner import Origins, at_origins

STEPS_PER_ORIGIN = 12  # a sample of the steps ahead; those of one origin say much the same
_LARGEST_ERROR = 30.0  # widths beyond the outermost quantiles
_LARGEST_WEIGHT = 3.0


class PastErrors(NamedTuple):
    """A row for each of some steps ahead of some origins. The tensors are `(rows, targets, ...)`, in the `Frame`.

    Attributes:
        weights: Each width over the usual one of its series, so that all count alike. 0 where `actual` is unknown.
        series, origins, steps: `(rows,)`: the series, the position of the origin in it, and how far ahead the step is.
    """

    inputs: CorrectorInputs
    quantiles: Tensor
    floor: Tensor
    actual: Tensor
    weights: Tensor
    series: np.ndarray
    origins: np.ndarray
    steps: np.ndarray
    probabilities: Tensor

    @classmethod
    def of(cls, reader: Reader, panel: Panel, origins: Origins, random: np.random.Generator) -> Self:
        horizon = reader.pretrained.horizon
        count = min(horizon, STEPS_PER_ORIGIN)
        strata = np.arange(count) + random.random((len(origins.series), count))
        drawn = 1 + (strata * horizon / count).astype(int)

        def read(state: State, ahead: Steps, numbers: np.ndarray) -> dict[str, Tensor]:
            forecast, frame, inputs = reader.read(state, ahead, torch.from_numpy(drawn[numbers]))
            found = {
                "quantiles": frame.measured(forecast.distribution.quantiles),
                "floor": frame.measured(forecast.floor),
            }
            found |= frame._asdict() | {"moves": (forecast.unit > 0).expand_as(frame.width)}
            rows = {name: as_rows(each) for name, each in found.items()} | inputs._asdict()
            return {name: each.unflatten(0, (-1, count)) for name, each in rows.items()}

        found = at_origins(_Sampling(reader, count), panel, origins, horizon, read)
        found = {name: each.flatten(0, 1) for name, each in found.items()}
        series, positions, steps = origins.series.repeat(count), origins.positions.repeat(count), drawn.ravel()
        actual = torch.from_numpy(panel.take(panel.y, series, positions + steps))[..., None]
        least, greatest = found["quantiles"][..., :1] - _LARGEST_ERROR, found["quantiles"][..., -1:] + _LARGEST_ERROR
        actual = ((actual - found["median"]) / found["width"]).clamp(least, greatest)
        scored = ~actual.isnan() & found["moves"]
        widths = found["width"] * scored
        weights = (widths / usual_widths(widths, torch.from_numpy(series))).nan_to_num().clamp(max=_LARGEST_WEIGHT)
        errors = cls(
            CorrectorInputs(*(found[name] for name in CorrectorInputs._fields)),
            found["quantiles"],
            found["floor"],
            actual.nan_to_num().float(),
            weights.float(),
            series,
            positions,
            steps,
            torch.tensor(reader.pretrained.probabilities, dtype=torch.float32),
        )
        return errors.select(np.flatnonzero(scored.any(dim=1).numpy()))

    def select(self, rows: np.ndarray) -> Self:
        """Some of the rows. `rows` may have several axes."""
        index = torch.from_numpy(rows.ravel())

        def taken(x: Tensor) -> Tensor:
            return x.index_select(0, index).unflatten(0, rows.shape)

        fields: dict = {name: taken(getattr(self, name)) for name in ("quantiles", "floor", "actual", "weights")}
        fields |= {name: getattr(self, name)[rows] for name in ("series", "origins", "steps")}
        return self._replace(inputs=CorrectorInputs(*map(taken, self.inputs)), **fields)

    def pinball(self, correction: Tensor) -> Tensor:
        """The weighted loss of each quantile, after this correction."""
        errors = self.actual - corrected(self.quantiles, correction).maximum(self.floor)
        return errors * (self.probabilities - (errors < 0).float()) * self.weights

    def losses(self, correction: Tensor) -> Tensor:
        """The mean of those for each row."""
        return self.pinball(correction).mean(dim=(-2, -1))


def usual_widths(widths: Tensor, series: Tensor) -> Tensor:
    """For each row, the mean of its series' widths that are not 0, or NaN if all are."""
    zeros = widths.new_zeros(int(series.max()) + 1, *widths.shape[1:])
    return (zeros.index_add(0, series, widths) / zeros.index_add(0, series, (widths > 0).double()))[series]


class _Sampling(Reader):
    """A reader whose batches are sized for a sample of the steps ahead."""

    def __init__(self, reader: Reader, steps: int) -> None:
        super().__init__(reader.pretrained, reader.covariates)
        self._steps = steps

    def workload(self) -> tuple[int, int]:
        return self.workload_for(self._steps)
