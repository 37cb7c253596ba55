"""What the scores of a backtest mean, in plain sentences."""

import numpy as np
import pandas as pd


def verdicts(scores: pd.DataFrame, baseline: str, several: bool) -> list[str]:
    """A plain sentence for each model on how it did against the model named `baseline`.

    Args:
        scores: By model.
        several: Whether there are several series or targets. They are judged by MASE, so that the
            largest does not decide, and one by MAE.
    """
    scores = scores.set_index("model")
    several = several and scores["mase"].notna().all()
    metric = "MASE" if several else "MAE"
    errors, called = scores[metric.lower()], baseline.replace("-", " ")
    sentences = []
    for name, error in errors.drop(baseline).items():
        share = abs(error / errors[baseline] - 1) if errors[baseline] else np.inf
        if np.isnan(error):
            sentences.append(f"{name} could not be scored: the period has no actual values.")
        elif error == errors[baseline] or share < 0.0005:
            sentences.append(f"{name} ties with {called}: their {metric} is the same.")
        elif error < errors[baseline]:
            sentences.append(f"{name} beats {called}: its {metric} is {share:.1%} lower.")
        else:
            how_much = f"{share:.1%} higher" if np.isfinite(share) else "above zero"
            sentences.append(f"{name} loses to {called}: its {metric} is {how_much}. On this evidence, use {called}.")
    return sentences


def interval_verdicts(scores: pd.DataFrame, model: str) -> list[str]:
    """A plain sentence on whether a model's intervals held.

    A level may be missed by a quarter of what it leaves out, and by chance.
    """
    own, parts, words = scores.set_index("model").loc[model], [], []
    for name in own.index[own.index.str.startswith("coverage_") & own.notna()]:
        level = float(name.removeprefix("coverage_")) / 100
        slack = (1 - level) / 4 + 2 * np.sqrt(level * (1 - level) / own["n"])
        parts.append(f"the {100 * level:g}% interval covered {own[name]:.0%}")
        words.append(
            "were too narrow"
            if own[name] < level - slack
            else "were wider than needed"
            if own[name] > level + slack
            else "held"
        )
    verdict = next((word for word in ("were too narrow", "were wider than needed") if word in words), "held")
    return [f"The intervals of {model} {verdict}: {' and '.join(parts)} of the actual values."] if parts else []
