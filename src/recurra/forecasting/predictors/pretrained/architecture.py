"""`Architecture`: the sizes, lags and windows of a pretrained network. They are stored with its weights."""

import math
from dataclasses import dataclass

from recurra.store.records import stored


@stored("pretrained architecture")
@dataclass(frozen=True)
class Architecture:
    """What a network reads and how large it is. The values for a new network are in `pretraining/train.py`.

    Attributes:
        probabilities: Those of the quantiles that it forecasts, in rising order. The middle one is 0.5.
        shortest, longest: The fewest and the most steps that are kept of a series.
        views: At how many resolutions the LSTM reads the history, from the whole of it down to single steps.
        patches, patch: How many patches it reads at each resolution, and the values in a patch.
        recent: How many of the latest values the head reads as they are.
        windows, season_windows: The widths of the trailing means, in steps and in seasons.
        slope_spans: The spans over which slopes are measured, in seasons.
        lags, season_lags: The lags of the variogram, in steps and in seasons.
        samples: At how many steps each variogram is measured.
        cycles: How many earlier cycles of each season a step ahead is compared with.
        embedding, recurrent, origin, hidden: The widths of the patches' embedding, of the LSTM, of the layers that
            run once for each origin, and of those that run for each step ahead.
        layers: How many of the last there are.
    """

    probabilities: tuple[float, ...]
    shortest: int
    longest: int
    views: int
    patches: int
    patch: int
    recent: int
    windows: tuple[int, ...]
    season_windows: tuple[int, ...]
    slope_spans: tuple[int, ...]
    lags: tuple[int, ...]
    season_lags: tuple[float, ...]
    samples: int
    cycles: int
    embedding: int
    recurrent: int
    origin: int
    hidden: int
    layers: int

    def steps_kept(self, season: float, long_season: float, horizon: int) -> int:
        """How many of its latest steps are kept of a series. A trend is measured over several horizons."""
        wanted = max(2 * self.cycles * season, self.cycles * long_season, 4 * horizon) + season
        return min(max(math.ceil(wanted), self.shortest), self.longest)
