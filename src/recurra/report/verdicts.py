"""What the scores of a backtest mean, in plain sentences."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recurra.errors import counted
from recurra.report.text import joined, number

# The rules that need no learning, by their names on the command line. A model is compared with the best of them.
BASELINES = ("seasonal-naive", "naive", "mean", "croston")
NOTHING_SCORED = "Nothing could be scored: the period has no actual values."
_NOTABLE_SHARE = 0.05  # of a forecast: less from rules does not change whose result it is
_SMALLEST_DIFFERENCE = 0.0005  # less would be printed as 0.0%


def metric(scores: pd.DataFrame, several: bool) -> str:
    """The score that decides. Over `several` series or targets it is scaled, so that the largest does not decide."""
    return "scaled_pinball" if several and scores.scaled_pinball.notna().all() else "pinball"


def ranking(scores: pd.DataFrame, several: bool) -> pd.Series:
    """Each model's loss from the best on, by name. A tie goes to the simpler model."""
    losses = scores.set_index("model")[metric(scores, several)]
    return losses.reindex(simplest_first(list(losses.index))).sort_values(kind="stable")


def simplest_first(models: list[str]) -> list[str]:
    """The baselines, then the other models in their order."""
    return [name for name in BASELINES if name in models] + [name for name in models if name not in BASELINES]


def verdicts(
    scores: pd.DataFrame,
    by_target: pd.DataFrame,
    several: bool,
    rule_shares: Mapping[str, float],
    subject: str | None = None,
) -> list[str]:
    """How the best model did against the best baseline, then the bias and the intervals of the winner.

    Args:
        scores, by_target: By model, and by model and target.
        several: Whether there are several series or targets.
        rule_shares: How much of each model's forecast came from simple rules, and not from its network.
        subject: The model whose bias and intervals matter, if not the winner.
    """
    losses = ranking(scores, several).dropna()
    if losses.empty:
        return [NOTHING_SCORED]
    subject = subject or str(losses.index[0])
    return [
        *_comparison(losses, rule_shares),
        *_bias(by_target[by_target.model == subject], subject),
        *coverage(scores.set_index("model").loc[subject], f" of {_called(subject)}"),
    ]


def _called(model: str) -> str:
    return model.replace("-", " ")


def _credited(model: str, rule_shares: Mapping[str, float]) -> str:
    """A model's name, which must not give a network the credit for what rules did."""
    if (share := rule_shares.get(model, 0)) < _NOTABLE_SHARE:
        return _called(model)
    if share < 0.995:
        return f"{model}, blended with {share:.0%} simple rules,"
    return f"the fallback of {model}, simple rules with no network,"


def _comparison(losses: pd.Series, rule_shares: Mapping[str, float]) -> list[str]:
    if len(losses) == 1:
        return [f"{_called(losses.index[0])} has a quantile loss of {number(losses.iloc[0])}."]
    simplest = simplest_first(list(losses.index))
    learned = [name for name in losses.index if name not in BASELINES]
    model = learned[0] if learned else simplest[1]
    baseline = next((name for name in losses.index if name in BASELINES and name != model), losses.drop(model).index[0])
    ours, theirs, said = _credited(model, rule_shares), _called(baseline), _difference(losses[model], losses[baseline])
    if said == "the same":
        first = f"{ours} ties with {theirs}: their quantile loss is the same."
    elif losses[model] < losses[baseline]:
        first = f"{ours} beats {theirs}: its quantile loss is {said}."
    else:
        first = f"{ours} loses to {theirs}: its quantile loss is {said}. On this evidence, use {theirs}."
    others = losses.drop([model, baseline])
    rest = [f"{_difference(loss, losses.iloc[0])} for {_called(str(name))}" for name, loss in others.items()]
    return [first, f"Against {_called(losses.index[0])}, the loss is {joined(rest)}."] if rest else [first]


def _difference(loss: float, reference: float) -> str:
    if not reference:
        return "above zero" if loss else "the same"
    change = loss / reference - 1
    side = "higher" if change > 0 else "lower"
    return "the same" if abs(change) < _SMALLEST_DIFFERENCE else f"{abs(change):.1%} {side}"


def _bias(own: pd.DataFrame, model: str) -> list[str]:
    parts = []
    for row in own.dropna(subset="bias").itertuples():
        size = f"{abs(row.relative_bias):.1%}" if np.isfinite(row.relative_bias) else f"{number(abs(row.bias))} a step"
        side = "high" if row.bias > 0 else "low"
        said = "right" if not row.bias or abs(row.relative_bias) < _SMALLEST_DIFFERENCE else f"{size} too {side}"
        parts.append(said + f" for '{row.target}'" * (len(own) > 1))
    return [f"The bias of {_called(model)}: in total, its forecasts were {joined(parts)}."] if parts else []


def coverage(own: pd.Series, whose: str) -> list[str]:
    """A verdict on each of a model's intervals, with its reason.

    One has held if it misses its level by at most a quarter of what the level leaves out. A larger miss counts against
    it only if two standard errors of chance do not explain the rest.
    """
    sentences, count = [], int(own["n"])
    for name in own.index[own.index.str.startswith("coverage_") & own.notna()]:
        level, share = float(name.removeprefix("coverage_")) / 100, own[name]
        tolerance, chance = (1 - level) / 4, 2 * np.sqrt(level * (1 - level) / count)
        miss, covered = abs(share - level), f"it covered {share:.1%} of {counted(count, 'actual value')}"
        if miss <= tolerance + 1e-9:
            said = f"held: {covered}, which is within {100 * tolerance:.3g} points of its aim"
        elif miss <= tolerance + chance:
            said = f"cannot be judged yet: {covered}, but with so few, chance could explain that"
        else:
            verdict, side = ("too narrow", "below") if share < level else ("wider than needed", "above")
            said = f"was {verdict}: {covered}, which is further {side} its aim than chance explains"
        sentences.append(f"The {100 * level:g}% interval{whose} {said}.")
    return sentences
