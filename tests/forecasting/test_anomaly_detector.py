"""`AnomalyDetector`: what it finds, how often it is wrong, and that its stream, file and export agree."""

import holidays
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.stats import norm

import recurra as rc
from recurra.forecasting.detection import windows

NORMAL = 2000


def machine(steps=3000, seed=0):
    """A cycle of 47.3 steps, two sensors of one slowly varying load, and one of noise."""
    random = np.random.default_rng(seed)
    phase = 2 * np.pi * np.arange(steps) / 47.3
    load = lfilter([1], [1, -0.9], random.normal(size=steps))
    clean = np.c_[5 * np.sin(phase) + 2 * np.sin(3 * phase), load, 2 * load + 10, np.full(steps, 20.0)]
    return clean + random.normal(size=(steps, 4)) * [0.2, 0.1, 0.2, 1]


def shops(days=500):
    """A large and a small shop, whose sales follow the week, promotions and the heat."""
    random, parts = np.random.default_rng(0), []
    t = pd.date_range("2023-01-02", periods=days)
    for name, size in (("large", 1000), ("small", 10)):
        promo = np.where(random.random(days) < 0.08, "sale", "none")
        heat = random.normal(20, 6, days)
        sales = 1 + 0.3 * (t.day_of_week == 5) + (promo == "sale") + 0.08 * (heat - 27).clip(0)
        sales = size * (sales + random.normal(0, 0.04, days))
        parts.append(pd.DataFrame({"unique_id": name, "ds": t, "y": sales, "promo": promo, "heat": heat}))
    return pd.concat(parts, ignore_index=True)


def with_covariates(table):
    return rc.Panel(table, future="promo", past="heat")


@pytest.fixture(scope="module")
def detector():
    return rc.AnomalyDetector().fit(machine()[:NORMAL])


@pytest.fixture(scope="module")
def shop_detector():
    return rc.AnomalyDetector().fit(with_covariates(shops()).until("2024-01-31"))


FAULTS = {
    "a spike": (3, 1, lambda x: x + 8),
    "a stuck sensor": (3, 150, lambda x: np.full_like(x, 20.1)),
    "a reading that stays high": (3, 300, lambda x: x + 30),
    "more noise": (3, 100, lambda x: 20 + 4 * (x - 20)),
    "a cycle of the wrong shape": (0, 47, lambda x: 5 * np.sin(np.arcsin((x / 5).clip(-1, 1)) * 0.4)),
    "sensors that stop agreeing": (1, 100, lambda x: machine(100, seed=1)[:, 1]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_one_incident_with_its_extent_and_its_channel(detector, fault):
    channel, length, change = FAULTS[fault]
    x = machine()
    x[2400 : 2400 + length, channel] = change(x[2400 : 2400 + length, channel].copy())
    found = detector.incidents(x[NORMAL:])
    assert list(found) == ["series", "start", "end", "peak", "score", "channels"]
    (incident,) = found.itertuples()
    slack = min(length - 1, 20)
    assert incident.start == pytest.approx(400, abs=slack)
    assert incident.end == pytest.approx(399 + length, abs=slack)
    assert incident.score == detector.score_samples(x[NORMAL:])[incident.peak] > detector.threshold_
    partner = {"channel_2"} if channel == 1 else set()  # of two that disagree, either may be wrong
    assert set(incident.channels) - partner == {f"channel_{channel}"}


def test_an_incident_near_either_end_does_not_spread_to_it(detector):
    x = machine()[NORMAL : NORMAL + 400]
    x[150:250, 3] += 30
    (incident,) = detector.incidents(x).itertuples()
    assert incident.start == 150
    assert 249 <= incident.end < 260


def normal_data(kind, random, steps):
    t, noise = np.arange(steps), random.normal(size=steps)
    return {
        "noise": noise,
        "persistent": lfilter([1], [1, -0.9], noise),
        "cycle": 10 * np.sin(t / 5) + noise,
        "heavy tails": random.standard_t(3, steps),
        "skewed": random.lognormal(size=steps),
        "counts": random.poisson(0.3, steps),
        "walk": noise.cumsum(),
        "trend": t / 100 + noise,
        "gaps": np.where((random.random(steps) < 0.1) | (t % 300 > 270), np.nan, 10 * np.sin(t / 5) + noise),
        "rare edges": 30 * (t % 222 < 70) + noise,
        "growth": np.exp(t / 500 + 0.05 * noise),
        "volatility": noise * np.exp(lfilter([0.1], [1, -0.98], np.roll(noise, steps // 2))),
        "channels": machine(steps, random.integers(1000)),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "noise",
        "persistent",
        "cycle",
        "heavy tails",
        "skewed",
        "counts",
        "walk",
        "trend",
        "gaps",
        "rare edges",
        "channels",
    ],
)
def test_false_alarms_come_at_no_more_than_twice_the_rate_asked_for(kind):
    shares = {0.05: [], 0.001: []}
    for seed in range(2):
        x = normal_data(kind, np.random.default_rng(seed), 5000)
        detector = rc.AnomalyDetector().fit(x[:1500])
        for rate, own in shares.items():
            detector.set_params(false_alarm_rate=rate)
            both = detector.score_samples(x[1500:]), detector.stream().update(x[1500:])
            own.append([np.mean(scores > detector.threshold_) for scores in both])
    for rate, own in shares.items():
        assert np.mean(own, axis=0).max() <= 2 * rate
    assert np.mean(shares[0.05], axis=0)[1] > 0.005  # a threshold that nothing reaches would hold too


@pytest.mark.parametrize("kind", ["growth", "volatility", "rare edges", "trend"])
def test_the_rate_holds_after_a_short_fit(kind):
    shares = []
    for seed in range(3):
        x = normal_data(kind, np.random.default_rng(seed), 3400)
        detector = rc.AnomalyDetector().fit(x[:400])
        shares.append(np.mean(detector.stream().update(x[400:]) > detector.threshold_))
    assert np.mean(shares) <= 0.002


def long_table(draws):
    return pd.DataFrame(draws).rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")


@pytest.mark.parametrize("steps", [400, 1500])
def test_the_rate_holds_for_random_walks_that_look_steady_at_first(steps):
    walks = np.random.default_rng(0).normal(size=(steps + 1500, 200)).cumsum(axis=0)
    table = long_table(walks[:, walks[:steps].std(axis=0).argsort()[:10]])
    detector = rc.AnomalyDetector().fit(table[table.ds < steps])
    assert detector.stream().update(table[table.ds >= steps]).unusual.mean() <= 0.002


@pytest.mark.parametrize("kind", ["lumps", "rare counts", "set point"])
@pytest.mark.parametrize("steps", [600, 2000])
def test_the_rate_holds_where_most_values_are_ties(kind, steps):
    random, shape = np.random.default_rng(0), (steps + 1500, 8)
    happens = random.random(shape) < 0.01
    draws = {
        "lumps": happens * random.gamma(3, 5, shape),
        "rare counts": random.poisson(0.02, shape),
        "set point": random.normal(size=len(happens))[happens.cumsum(axis=0)],
    }[kind]
    table = long_table(draws)
    detector = rc.AnomalyDetector().fit(table[table.ds < steps])
    later = table[table.ds >= steps]
    assert detector.stream().update(later).unusual.mean() <= 0.002
    gross = later.assign(y=later.y.mask(later.ds == steps + 700, 1e4 * draws.std()))
    assert detector.predict(gross).query("time == @steps + 700").unusual.all()


def test_the_rare_edges_of_a_square_wave_are_normal_and_a_smaller_spike_on_it_is_not():
    x = 30 * (np.arange(4000) % 500 < 200) + np.random.default_rng(0).normal(size=4000)
    x[2600] -= 12
    assert rc.AnomalyDetector().fit(x[:2000]).incidents(x[2000:]).peak.tolist() == [600]


def test_a_reading_that_stays_high_on_a_slow_cycle_stays_unusual():
    x = 5 * np.sin(2 * np.pi * np.arange(4000) / 288) + np.random.default_rng(0).normal(size=4000)
    x[3000:] += 30
    (incident,) = rc.AnomalyDetector().fit(x[:2500]).incidents(x[2500:]).itertuples()
    assert (incident.start, incident.end) == (500, 1499)


@pytest.mark.parametrize("rate", [0.05, 1e-3, 1e-4])
def test_the_threshold_is_about_that_of_a_normal_distribution(rate):
    assert rc.AnomalyDetector(rate).threshold_ == pytest.approx(norm.isf(rate / 2), abs=0.06)


def test_a_few_incidents_in_the_normal_data_do_not_blind_it():
    x = machine()
    x[300:305, 3], x[[700, 900, 1500], 3], x[1200:1230, 3] = -9999, 40, 20.0
    x[2500, 3] += 9
    assert rc.AnomalyDetector().fit(x[:NORMAL]).incidents(x[NORMAL:]).peak.tolist() == [500]


def test_short_recordings_of_one_kind_share_a_normal():
    random, t = np.random.default_rng(0), np.linspace(0, 1, 90)

    def beat(width=0.03):
        return np.exp(-(((t - random.normal(0.4, 0.02)) / width) ** 2)) + random.normal(0, 0.02, 90)

    detector = rc.AnomalyDetector().fit([beat() for _ in range(60)])
    beats = [beat() for _ in range(20)] + [beat(0.1)]
    assert [len(scores) for scores in detector.score_samples(beats)] == [90] * 21
    assert set(detector.incidents(beats).series) == {20}


def test_covariates_explain_a_promotion_and_a_hot_day_but_not_their_absence(shop_detector):
    table = shops()
    later = table.ds > "2024-01-31"
    assert shop_detector.incidents(with_covariates(table[later])).empty
    failed = table[later & (table.promo == "sale") & (table.unique_id == "small")].index[2]
    table.loc[failed, "y"] -= 10
    found = shop_detector.predict(with_covariates(table[later])).query("unusual")
    assert found[["series", "time"]].to_numpy().tolist() == [["small", table.ds[failed]]]
    assert found.expected.item() == pytest.approx(table.y[failed] + 10, rel=0.1)


def test_events_and_holidays_are_no_alarm():
    t = pd.date_range("2022-01-01", "2024-12-31")
    fairs = pd.DataFrame({"name": "fair", "start": t[[50, 190, 400, 610, 800, 1010]]})
    y = np.random.default_rng(0).normal(100, 2, len(t)) + 80 * t.isin(fairs.start)
    table = pd.DataFrame({"ds": t, "y": y - 60 * t.isin(pd.to_datetime(list(holidays.US(years=t.year.unique()))))})
    detector = rc.AnomalyDetector().fit(rc.Panel(table[:730], events=fairs[:4], holidays="US"))
    assert detector.incidents(rc.Panel(table[730:], events=fairs, holidays="US")).empty
    assert detector.incidents(table[730:]).peak.tolist() == fairs.start[4:].tolist()


def test_an_unknown_series_is_compared_with_all_the_known_ones():
    def runs(seeds):
        parts = (pd.DataFrame(machine(600, seed)).add_prefix("c").assign(run=seed, t=range(600)) for seed in seeds)
        return pd.concat(parts, ignore_index=True)

    detector = rc.AnomalyDetector(1e-4).fit(rc.Panel(runs(range(4)), time="t", id="run", target=["c0", "c3"]))
    new = runs([10, 11])
    new.loc[900:950, "c3"] += 6
    assert detector.incidents(new).series.tolist() == [11]
    assert len(detector.score_samples(new)) == 1200


def test_scores_depend_on_neither_the_units_nor_the_length(detector):
    x = machine()
    scaled = x * [1e-9, 1e9, 1, -1] + [0, 0, 1e6, 0]
    found = rc.AnomalyDetector().fit(scaled[:NORMAL]).score_samples(scaled)
    np.testing.assert_allclose(found[NORMAL:], detector.score_samples(x)[NORMAL:], atol=0.05)
    np.testing.assert_allclose(detector.score_samples(x[:2600])[:2200], detector.score_samples(x)[:2200], atol=1e-3)


def test_a_missing_step_has_no_score_and_a_gap_is_no_alarm(detector):
    x = machine()[NORMAL:]
    x[[0, 50, 999]], x[200:260], x[400:500, 1] = np.nan, np.nan, np.nan
    for scores in (detector.score_samples(x), detector.stream().update(x)):
        np.testing.assert_array_equal(np.isnan(scores), np.isnan(x).all(axis=1))
        assert np.nanmax(scores) < detector.threshold_


@settings(max_examples=5)
@given(st.sets(st.integers(1, 499), min_size=1, max_size=5))
def test_a_streamed_score_uses_no_later_value_however_the_stream_is_cut(detector, cuts):
    x = machine()[2500:]
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    x[300:320, 0] += 4
    stream = detector.stream()
    parts = [stream.update(part) for part in np.split(x, sorted(cuts))]
    np.testing.assert_allclose(np.concatenate(parts), detector.stream().update(x), atol=2e-3, rtol=1e-3)


def test_a_stream_keeps_its_size_and_a_saved_detector_resumes_it(detector, tmp_path):
    x = machine()
    stream = detector.stream(x[:600])
    sizes = {key: array.shape for key, array in stream.contents()["state"].items()}
    stream.update(x[600:2900])
    assert {key: array.shape for key, array in stream.contents()["state"].items()} == sizes
    stream.save(tmp_path / "state")
    detector.save(tmp_path / "detector")
    loaded = rc.load(tmp_path / "detector")
    np.testing.assert_array_equal(loaded.score_samples(x), detector.score_samples(x))
    resumed = loaded.stream(resume=tmp_path / "state")
    np.testing.assert_allclose([resumed.update(row)[0] for row in x[2900:2910]], stream.update(x[2900:2910]), atol=2e-3)
    with pytest.raises(rc.InputError, match="another model"):
        rc.AnomalyDetector().fit(x[:100]).stream(resume=tmp_path / "state")


def test_a_revised_value_is_scored_again_with_the_steps_after_it(shop_detector):
    table = shops().query("unique_id == 'large'")
    stream = shop_detector.stream(with_covariates(table[:450]))
    right = shop_detector.stream(with_covariates(table[:450])).update(table[450:460])
    assert stream.update(table[450:460].assign(y=table.y.mask(table.index == 455, 0))).unusual[5]
    found = stream.update(table[455:456], revise=True)
    pd.testing.assert_frame_equal(found, right[5:].reset_index(drop=True), atol=2e-3)


def test_the_export_gives_the_scores_of_the_stream(shop_detector, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    table = shops().query("ds > '2023-07-01'").copy()
    table.loc[[300, 800, 801], "y"] = np.nan
    table.loc[900:905, "y"] *= 3
    shop_detector.save(tmp_path / "detector")
    rc.export_onnx(rc.load(tmp_path / "detector"), tmp_path / "detector.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "detector.onnx")
    types = {"tensor(float)": np.float32, "tensor(double)": float, "tensor(int64)": np.int64, "tensor(int32)": np.int32}
    state = {x.name: np.zeros([2, *x.shape[1:]], types[x.type]) for x in session.get_inputs() if "state." in x.name}
    columns = {"target.y": table.y, "future.promo": table.promo, "past.heat": table.heat}
    columns["time"] = table.ds.astype("datetime64[us]").astype(np.int64)
    scores = []
    for part in (slice(100), slice(100, None)):
        inputs = {name: column.to_numpy().reshape(2, -1)[:, part] for name, column in columns.items()}
        inputs |= state | {"static.unique_id": np.array(["large", "small"], object)}
        outputs = dict(zip([x.name for x in session.get_outputs()], session.run(None, inputs), strict=True))
        state = {name: outputs[name.replace("state.", "next.")] for name in state}
        scores.append(outputs["score"])
    expected = shop_detector.stream().update(table)
    assert expected.unusual.any()
    np.testing.assert_allclose(np.hstack(scores).ravel()[table.y.notna()], expected.score, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("count", [5, 3000])
def test_the_nearest_window_is_the_one_that_scipy_finds(count):
    random = np.random.default_rng(0)
    new, known = random.normal(size=(2, 3, 200, 16)), random.normal(size=(1, 3, count, 16))
    usable = np.arange(count) % 3 > 0
    references = windows.as_references(torch.tensor(known), torch.tensor(usable))
    expected = [[cdist(own, known[0, i, usable], "sqeuclidean").min(1) / 16 for i, own in enumerate(x)] for x in new]
    np.testing.assert_allclose(windows.nearest(torch.tensor(new), references), expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((5, 400)), "at least 12"),
        (np.full((50, 2), np.nan), "0 steps"),
        (np.zeros((0, 2)), "shape"),
        (np.r_[np.zeros(50), np.inf], "step 50, channel 0"),
        (np.array(["a"] * 50), "numbers"),
        ([np.zeros((50, 2)), np.zeros((50, 3))], "Recording 1 .* 2 channels"),
    ],
)
def test_data_that_cannot_be_learned_from_is_refused(data, message):
    with pytest.raises(rc.InputError, match=message):
        rc.AnomalyDetector().fit(data)


def test_data_unlike_the_normal_data_is_refused(detector, shop_detector):
    with pytest.raises(rc.InputError, match="4 channels"):
        detector.score_samples(np.zeros((50, 3)))
    with pytest.raises(rc.InputError, match="times or covariates"):
        shop_detector.score_samples(np.zeros(50))
    with pytest.raises(rc.InputError, match="not been fitted"):
        rc.AnomalyDetector().score_samples(np.zeros(50))
