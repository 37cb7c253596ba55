"""What the user can choose about the trained network."""

from dataclasses import dataclass

from recurra.data.panel import Panel
from recurra.errors import InputError, listing, require_choice, require_counts
from recurra.forecasting.predictors.neural.encoding import LONGEST_SEASON, require_steps_within
from recurra.forecasting.predictors.neural.losses import LOSSES
from recurra.forecasting.predictors.neural.predictor import LONGEST_WINDOW
from recurra.networks.specifications import Network
from recurra.training.settings import Training

STRATEGIES = ("sequence", "direct", "recursive", "encoder-decoder")


@dataclass(frozen=True)
class Settings:
    """The arguments of `Forecaster` that bear on its network. They are described there."""

    horizon: int
    network: Network
    training: Training
    levels: tuple[float, ...]
    seed: int = 0
    strategy: str | None = None
    block: int | None = None
    window: int | None = None
    lags: int | None = None
    loss: str = "mae"
    calendar: bool = True
    transform: str | None = None
    difference: int | None = None
    intervals: str = "learned"
    fallback: bool = True

    def check(self, panel: Panel) -> None:
        """Raise if they cannot be honoured on this data."""
        require_choice("loss", self.loss, LOSSES)
        require_choice("intervals", self.intervals, ("learned", "dropout"))
        for name, choices in (("strategy", STRATEGIES), ("transform", ("log",))):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        counts = {name: getattr(self, name) for name in ("block", "window", "lags", "difference")}
        require_counts(**{name: count for name, count in counts.items() if count is not None})
        require_steps_within(LONGEST_SEASON, lags=self.lags)
        require_steps_within(LONGEST_WINDOW, window=self.window)
        if self.block is not None and (self.strategy != "recursive" or self.block > self.horizon):
            raise InputError("block is for strategy='recursive', and cannot be longer than the horizon.")
        if self.strategy == "recursive" and panel.roles.past:
            raise InputError(
                f"The recursive strategy needs every input ahead, but the past columns {listing(panel.roles.past)} "
                "are not forecast. Make them targets too, or choose another strategy."
            )
        if self.loss == "quantile" and not self.levels:
            raise InputError("The quantile loss learns the bounds of `levels`, so it needs at least one.")
