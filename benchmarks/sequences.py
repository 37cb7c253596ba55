"""The sequence estimators with their defaults, on public and generated data.

    python benchmarks/sequences.py [TASK ...] [--seeds 3] [--threads 1] [--no-aeon]

All models run one after another in this process. aeon is compiled on a small problem before it is timed.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import sequence_data as data
import torch
from common import in_turns, table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import recurra as rc

# For each model, a function from a seed to its scores.
Models = dict[str, Callable[[int], float | list[float]]]


def archive(name: str, args: argparse.Namespace) -> Models:
    X, y, tests, truths = data.archive(name)
    models: Models = {"Recurra": lambda seed: rc.SequenceClassifier(seed=seed).fit(X, y).score(tests, truths)}
    if not args.no_aeon:
        from aeon.classification.convolution_based import MiniRocketClassifier, MultiRocketClassifier

        # They need one length, so cases are padded with zeros, and channels first.
        steps = max(map(len, X + tests))
        train, test = (np.stack([np.pad(x.T, ((0, 0), (0, steps - len(x)))) for x in part]) for part in (X, tests))
        for peer in (MiniRocketClassifier, MultiRocketClassifier):
            few = np.unique(y, return_index=True)[1]
            peer().fit(train[few], y[few]).predict(test[:2])
            models[f"aeon {peer.__name__.removesuffix('Classifier')}"] = lambda seed, peer=peer: (
                peer(random_state=seed, n_jobs=args.threads).fit(train, y).score(test, truths)
            )
    return models


def predicting() -> Iterator[list[str]]:
    """`predict` alone, beside MiniRocket's, on the archive set with the longest cases."""
    from aeon.classification.convolution_based import MiniRocketClassifier

    X, y, tests, _ = data.archive("osu_leaf")
    train, test = (np.stack(part).swapaxes(1, 2).copy() for part in (X, tests))
    ours, peer = rc.SequenceClassifier().fit(X, y), MiniRocketClassifier(n_jobs=torch.get_num_threads()).fit(train, y)
    times = in_turns({"Recurra": partial(ours.predict, tests), "aeon MiniRocket": partial(peer.predict, test)})
    return ([name, f"{1000 * seconds / len(tests):.2f}"] for name, seconds in times.items())


def occupancy(_: argparse.Namespace) -> Models:
    train, *tests = data.occupancy()

    def ours(seed: int) -> list[float]:
        model = rc.SequenceClassifier(output="step", seed=seed).fit(*train)
        return [model.score(*test) for test in tests]

    return {"Recurra": ours}


def pump(_: argparse.Namespace) -> Models:
    train, test = data.pump()
    channels = list(train.columns.drop(["run", "datetime", "anomaly"]))

    def ours(seed: int) -> float:
        model = rc.SequenceClassifier(output="step", seed=seed).fit(rc.Sequences(train, id="run", label="anomaly"))
        return model.score_by_class(test).f1.iloc[1]

    def boosting(seed: int) -> float:
        model = HistGradientBoostingClassifier(random_state=seed).fit(train[channels], train.anomaly)
        return f1_score(test.anomaly, model.predict(test[channels]))

    return {"Recurra": ours, "Gradient boosting on single rows": boosting}


def cmapss_fd001(_: argparse.Namespace) -> Models:
    X, y, tests, lives = data.cmapss()

    def ours(seed: int) -> list[float]:
        model = rc.SequenceRegressor(output="step", seed=seed).fit(X, y)
        parts = model.predict(tests), *model.predict_interval(tests, 80)
        predicted, low, high = (np.array([engine[-1] for engine in part]) for part in parts)
        near, far = ((high - low)[these].mean() for these in (lives < 30, (lives >= 60) & (lives <= 110)))
        return [rmse(lives, predicted), np.mean((low <= lives) & (lives <= high)), near / far]

    return {"Recurra: RMSE; coverage; width ratio": ours}


def covid3month(_: argparse.Namespace) -> Models:
    X, y, tests, truths = data.archive("covid3month")
    return {
        "Recurra": lambda seed: rmse(truths, rc.SequenceRegressor(seed=seed).fit(X, y).predict(tests)),
        "The training mean": lambda _: rmse(truths, np.full(len(truths), y.mean())),
    }


def sentiment_sentences(_: argparse.Namespace) -> Models:
    X, y = data.sentences()
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression())
    return {
        "Recurra": lambda seed: cross_val_score(rc.SequenceClassifier(seed=seed), X, y, cv=folds).mean(),
        "TF-IDF and logistic regression": lambda _: cross_val_score(peer, X, y, cv=folds).mean(),
    }


def fsdd(_: argparse.Namespace) -> Models:
    rows = data.spoken_digits()
    train, test = rows[rows["take"] > 0], rows[rows["take"] == 0]
    return {
        "Recurra": lambda seed: (
            rc.SequenceClassifier(seed=seed).fit(train.frames, train.digit).score(test.frames, test.digit)
        )
    }


def clips(_: argparse.Namespace) -> Models:
    rng = np.random.default_rng(0)
    train, (tests, truths) = data.clips(200, rng), data.clips(400, rng)

    def ours(seed: int) -> list[float]:
        model = rc.SequenceClassifier(seed=seed).fit(*train)
        return [model.score(tests, truths), model.score([rng.permutation(clip) for clip in tests], truths)]

    return {"Recurra: in order; shuffled": ours}


def recall(_: argparse.Namespace) -> Models:
    rng = np.random.default_rng(0)
    train, test = data.recall(1000, rng), data.recall(400, rng)

    def score(cell: str, seed: int) -> float:
        return rc.SequenceClassifier(rc.Recurrent(cell), seed=seed, readout="last").fit(*train).score(*test)

    return {cell.upper(): partial(score, cell) for cell in ("lstm", "rnn")}


def reversal(_: argparse.Namespace) -> Models:
    strings = data.digit_strings(6000, np.random.default_rng(0))
    train, test = ((part, [string[::-1] for string in part]) for part in (strings[:5000], strings[5000:]))
    return {"Recurra": lambda seed: rc.EncoderDecoder(seed=seed).fit(*train).score(*test)}


TASKS = {name: partial(archive, name) for name in data.ARCHIVE}
TASKS |= {
    task.__name__: task
    for task in (occupancy, pump, cmapss_fd001, covid3month, sentiment_sentences, fsdd, clips, recall, reversal)
}


def rows(args: argparse.Namespace) -> Iterator[list[str]]:
    clock = time.process_time if args.threads == 1 else time.perf_counter  # CPU time ignores other programs
    for task in args.tasks:
        for name, run in TASKS[task](args).items():
            start = clock()
            scores = np.array([run(seed) for seed in range(args.seeds)]).reshape(args.seeds, -1)
            shown = (f"**{each.mean():.4g}** ({', '.join(f'{score:.4g}' for score in each)})" for each in scores.T)
            yield [task, name, "; ".join(shown), f"{(clock() - start) / args.seeds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-aeon", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    table(["Data", "Model", "Score (each seed)", "Fit and predict, s"], rows(args))
    if "osu_leaf" in args.tasks and not args.no_aeon:
        table(["Predicting osu_leaf", "ms a case"], predicting())


if __name__ == "__main__":
    main()
