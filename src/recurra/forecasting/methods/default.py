"""`DefaultMethod`: regress, forecast, correct and weigh."""

from dataclasses import dataclass

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.methods.result import FitResult
from recurra.forecasting.methods.route import Route
from recurra.forecasting.methods.split import ForwardSplit
from recurra.forecasting.methods.weights import share_of_the_second
from recurra.forecasting.predictors.combining import Blend
from recurra.forecasting.predictors.default import DefaultPredictor
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.forecasting.predictors.regression.predictor import Regression
from recurra.forecasting.predictors.seasons import LONGEST_SEASON, Seasons
from recurra.forecasting.predictors.steps import vocabularies_of
from recurra.training.run import Run

MADE_OF = "The forecast comes from "


@dataclass
class DefaultMethod:
    """Fits the four stages of the default, in order.

    The regression's effects of numeric columns are fixed, while the corrector measures them anew at every origin. So
    where there are any, a second route leaves them to the corrector alone, and validation sets its share. Slow
    sellers have no such route, since the corrector does not move their mean.

    Attributes:
        given: The seasons that the user gave.
        nonnegative: Whether a series that has never been negative is taken to stay so.
        median: Whether the point forecast is the median, and not the mean.
    """

    settings: Settings
    given: tuple[int, ...]
    nonnegative: bool
    median: bool
    run: Run

    def fit(self, panel: Panel) -> FitResult:
        require_steps_within(LONGEST_SEASON, season=min(self.given, default=None))
        panel = panel.sample()
        seasons = Seasons.of(panel, self.given)
        regression = self.run.ranks.agree(Regression.fit(panel, seasons.period, seasons.others, self.settings.calendar))
        adjusted = regression.applied(panel) if regression else panel
        if not self.given:
            seasons = seasons.with_own_cycles(adjusted)
        pretrained = Pretrained(seasons, panel.y.shape[1], self.settings.horizon, self.nonnegative)
        split = ForwardSplit.of(panel, seasons.period, self.settings.horizon, self.settings.training)

        routes, share = [Route(regression, adjusted, pretrained, split, self.settings, self.run)], 0.0
        if split.trains and regression and regression.has_quantities() and not _mostly_zero(panel):
            simpler = regression.without_quantities()
            adjusted = simpler.applied(panel) if simpler else panel
            routes.append(Route(simpler, adjusted, pretrained, split, self.settings, self.run))
            share = self._share(panel, split, *routes)
        if share in (0, 1):
            routes = [routes[round(share)]]
        for route in routes:
            route.learn_from_all()

        inner = routes[0].predictor()
        if len(routes) > 1:
            inner = Blend(inner, routes[1].predictor(), share)
        vocabularies = vocabularies_of(panel, panel.roles.covariates)
        predictor = DefaultPredictor(inner, self.median, panel.roles, vocabularies)
        return FitResult(predictor, seasons.whole, _notes(routes), routes[0].checks)

    def _share(self, panel: Panel, split: ForwardSplit, first: Route, second: Route) -> float:
        if second.corrector is None:
            return 0
        predictors = first.predictor(), second.predictor()
        return self.run.ranks.agree(share_of_the_second(panel, split, self.settings.horizon, *predictors))


def _mostly_zero(panel: Panel) -> bool:
    return bool(2 * np.count_nonzero(panel.y == 0) > np.count_nonzero(~np.isnan(panel.y)))


def _notes(routes: list[Route]) -> list[str]:
    made_of = "the pretrained network"
    if any(route.corrector for route in routes):
        made_of += " and a corrector trained on this data"
    if (regression := routes[0].regression) is None:
        return [f"{MADE_OF}{made_of}."]
    return [f"{MADE_OF}{made_of}, with {regression.description()}.", *regression.notes()]
