"""What the network learns, what it refuses, and what it leaves alone."""

import logging
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import holidays
import numpy as np
import pandas as pd
import pytest
import torch
from samples import BOUNDS, SHOP_ROLES, frame, quick, seasonal, shop

import recurra as rc
from recurra.forecasting.predictors import runner
from recurra.forecasting.predictors.neural import learner

BRIEF, LSTM = rc.Training(steps=120, members=1), rc.Recurrent("lstm")


def errors(models, data, **options):
    return rc.score(rc.backtest(models, data, every=1, **options)).set_index("model").mae


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"network": rc.Linear()},
        {"network": rc.Dense(), "loss": "mse"},
        {"network": rc.WaveNet((1, 2, 4)), "loss": "quantile"},
        {"network": rc.Recurrent("gru", conv=rc.Conv(16, 4, 3)), "window": 20},
        {"network": torch.nn.GRU(6, 9, batch_first=True), "transform": "log"},
        {"network": rc.Recurrent(bidirectional=True), "window": 8, "difference": 7},
        {"strategy": "recursive", "window": 16},
        {"strategy": "recursive", "block": 2, "window": 16, "difference": 1},
        {"strategy": "encoder-decoder", "window": 8},
    ],
    ids=str,
)
def test_every_network_and_strategy_learns_a_known_promotion_at_each_step(settings):
    data = rc.Panel(shop(), future="promo")
    rows = rc.backtest(
        {"net": rc.Forecaster(3, training=BRIEF, **{"network": LSTM} | settings), "naive": rc.SeasonalNaive(3)},
        data,
        every=1,
    )
    scores = rc.score(rows, ["step", "model"]).pivot(index="step", columns="model", values="mae")
    assert (scores.net < 0.3 * scores.naive).all()


@pytest.mark.parametrize("roles", [{"past": "lead"}, {"target": ["y", "lead"]}])
def test_it_learns_from_a_column_that_leads(roles):
    lead = np.random.default_rng(0).normal(size=803)
    data = rc.Panel(frame(lead[:-3], lead=lead[3:]), **roles)
    rows = rc.backtest(rc.Forecaster(1, LSTM, training=rc.Training(steps=250, members=1)), data)
    assert rc.score(rows[rows.target == "y"]).mae[0] < 0.4  # 0.8 without it


def test_it_learns_holidays():
    days = pd.date_range("2015", "2019-12-31")
    off = days.isin(pd.to_datetime(list(holidays.US(years=range(2015, 2020)))))
    rows = frame(seasonal(len(days)) - 30 * off).assign(ds=days)
    test = rc.backtest(rc.Forecaster(1, LSTM, training=BRIEF), rc.Panel(rows, holidays="US"), start="2019")
    assert rc.score(test[test.time.isin(days[off])]).mae[0] < 6


def test_it_learns_from_a_static_column():
    rng = np.random.default_rng(0)
    rows = pd.concat(
        frame(100 + (rng.normal(size=14) + sign).cumsum(), f"s{i}", sign=sign)
        for i, sign in enumerate([-0.6, 0.6] * 100)
    )
    model = rc.Forecaster(4, LSTM, training=BRIEF, season=1)
    assert errors(model, rc.Panel(rows, static="sign"), start=11).iloc[0] < 0.95 * errors(model, rows, start=11).iloc[0]


def test_intervals_cover_gaussian_noise_at_every_step():
    rows = rc.backtest(
        rc.Forecaster(5, LSTM, training=BRIEF),
        frame(100 + np.random.default_rng(0).normal(size=2000)),
        start=1001,
        every=1,
    )
    scores = rc.score(rows, "step")
    assert scores.coverage_80.between(0.76, 0.84).all()
    assert scores.coverage_95.between(0.93, 0.97).all()


@pytest.mark.parametrize(
    "settings", [{}, {"loss": "quantile"}, {"intervals": "dropout"}, {"strategy": "recursive", "window": 8}], ids=str
)
def test_the_networks_own_intervals_cover_and_widen_with_the_step(settings):
    model = rc.Forecaster(4, LSTM, training=BRIEF, season=7, fallback=False, **settings)
    rows = rc.backtest(model, frame(seasonal(3000)), start=2001, every=1)
    scores = rc.score(rows, "step")
    assert scores.coverage_80.between(0.74, 0.86).all()
    assert scores.coverage_95.between(0.91, 0.98).all()
    assert (rows.hi_80 - rows.lo_80).groupby(rows.step).mean().is_monotonic_increasing


@pytest.mark.slow
def test_with_nothing_to_learn_it_falls_back_and_says_so():
    walks = [frame(100 + np.random.default_rng(seed).normal(size=100).cumsum()) for seed in range(6)]
    scores = sum(errors({"net": rc.Forecaster(6, LSTM, training=BRIEF), "naive": rc.Naive(6)}, walk) for walk in walks)
    assert scores["net"] < 1.03 * scores["naive"]
    assert (
        "100% of the forecast comes from simple rules" in rc.Forecaster(6, LSTM, training=BRIEF).fit(walks[0]).notes_[0]
    )


def test_accuracy_holds_far_past_the_training_window():
    rows = rc.backtest(
        rc.Forecaster(1, LSTM, training=BRIEF, season=7, fallback=False), frame(seasonal(21_000)), start=1001
    )
    error = (rows.actual - rows.forecast).abs()
    assert error[-3000:].mean() < 1.06 * error[:3000].mean() < 1


def test_a_long_horizon_is_learned_from_some_origins_of_each_window(monkeypatch):
    monkeypatch.setattr(learner, "_STEPS_AT_EACH_ORIGIN", 1)
    model = rc.Forecaster(3, rc.Recurrent(conv=rc.Conv(8, 2, 2)), BRIEF, window=23)
    scores = errors({"net": model, "naive": rc.SeasonalNaive(3)}, rc.Panel(shop(), future="promo"))
    assert scores["net"] < 0.3 * scores["naive"]


def test_the_size_of_the_pieces_changes_no_forecast(monkeypatch):
    model = quick(3).fit(rc.Panel(shop(200, ahead=3), **SHOP_ROLES))
    whole = model.predict()
    monkeypatch.setattr(runner, "NUMBERS_AT_ONCE", 3000)
    np.testing.assert_allclose(model.predict()[BOUNDS], whole[BOUNDS], rtol=1e-5)


def test_a_seed_fixes_the_result_and_global_generators_are_untouched():
    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    def forecast(seed):
        return list(quick(3, rc.Recurrent(recurrent_dropout=0.2), seed=seed).fit(frame(seasonal())).predict().forecast)

    before, alone = generators(), forecast(1)
    assert generators() == before
    torch.manual_seed(99)
    with ThreadPoolExecutor(2) as pool:
        other, together = pool.map(forecast, [2, 1])
    assert together == alone != other


def test_fitting_writes_and_logs_nothing(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.DEBUG), ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(lambda seed: quick(3, seed=seed).fit(frame(seasonal())).predict(), [0, 1]))) == 2
    assert (list(tmp_path.iterdir()), tuple(capfd.readouterr()), caplog.records) == ([], ("", ""), [])


@pytest.mark.slow
def test_a_relu_cell_over_long_windows_stays_finite():
    model = quick(4, rc.Recurrent(hidden=16, activation="relu", recurrent_dropout=0.2), steps=30, window=672)
    assert model.fit(frame(seasonal(1500))).predict().forecast.between(25, 75).all()


def test_an_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    model = quick(3).fit(frame(seasonal()))
    before = model.predict()
    monkeypatch.setattr(torch.autograd, "grad", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(frame(seasonal(seed=1) * 2))
    pd.testing.assert_frame_equal(model.predict(), before)


def test_the_users_module_is_copied_not_trained():
    module = torch.nn.Linear(4, 3)
    before = module.weight.clone()
    quick(3, module).fit(frame(seasonal()))
    assert torch.equal(module.weight, before)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_memory_is_the_data_plus_a_batch():
    script = """
import resource, numpy as np, pandas as pd, recurra as rc
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 14)), columns=list("yabcdefghijklm"))
rows["ds"] = range(len(rows))
model = rc.Forecaster(24, training=rc.Training(steps=8, members=1), season=24)
data = rc.Panel(rows, past=list("abcdef"), future=list("ghijklm"))
before = peak()
model.fit(data)
print(peak() - before)
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 600  # its windows would take 20,000 MB


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "recursive"}, "past columns 'visits' are not forecast"),
        ({"network": rc.Recurrent(bidirectional=True), "strategy": "sequence"}, "not causal"),
        ({"network": torch.nn.LSTM(4, 4, batch_first=True, bidirectional=True), "strategy": "sequence"}, "not causal"),
        ({"network": torch.nn.LSTM(4, 4)}, "batch_first"),
        ({"network": torch.nn.Conv2d(4, 4, 2)}, "must take"),
        ({"network": "lstm"}, "network must be"),
        ({"network": rc.Linear(), "intervals": "dropout"}, "needs a network with dropout"),
        ({"training": rc.Training(steps=0), "network": rc.Linear()}, "no pretrained weights"),
        ({"block": 2}, "block is for"),
        ({"loss": "hubr"}, "Did you mean 'huber'"),
        ({"levels": (0.8,)}, "per cent"),
        ({"lags": 10**6}, "at most 2,000"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**9}, "at most 20,160"),
        ({"horizon": 59}, "too little data.*at least 61 steps, and the longest has 60"),
        ({"transform": "log"}, "'y' is -1 at 2020-01-04 in series 'a'"),
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    rows = shop(60)
    rows.loc[3, "y"] = -1
    with pytest.raises(rc.InputError, match=message):
        rc.Forecaster(**{"horizon": 3, "network": LSTM, **settings}).fit(rc.Panel(rows, past="visits"))
