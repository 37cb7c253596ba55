"""`anomalies` and its stream: what is unusual, what is not, and that no score depends on a later value."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame

import recurra as rc


def hourly(y, name="a", **columns):
    return frame(y, name, **columns).assign(ds=pd.date_range("2024-01-01", periods=len(y), freq="h"))


def cycle(steps, seed=0):
    return 50 + 20 * np.sin(2 * np.pi * np.arange(steps) / 24) + np.random.default_rng(seed).normal(size=steps)


def unusual(y):
    found = rc.anomalies(hourly(y))
    return np.flatnonzero(~np.isnan(y))[found.unusual].tolist()


def assert_alike(found, expected):
    keys = ["series", "target", "time"]
    found, expected = (each.sort_values(keys, ignore_index=True) for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-3)


def test_spikes_are_unusual_and_their_echoes_are_not():
    y, spikes = cycle(1200), [210, 402, 431, 700, 905, 1100]
    y[spikes] += [10, -10, 10, 1e6, -10, 10]  # all but one stay within the range of the series
    found = rc.anomalies(hourly(y))
    assert list(found) == ["series", "time", "target", "actual", "expected", "score", "unusual"]
    assert np.flatnonzero(found.unusual).tolist() == spikes
    assert rc.incidents(found).peak.tolist() == found.time[spikes].tolist()
    np.testing.assert_array_equal(found.actual, y)
    np.testing.assert_allclose(found.expected[spikes], cycle(1200)[spikes], atol=4)


def test_a_spike_of_six_deviations_is_unusual_and_scores_about_its_size():
    parts = []
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=1200)
        y[[800, 1100]] = 6, -20
        parts.append(frame(y, seed))
    found = rc.anomalies(pd.concat(parts))
    small, large = (found[found.actual == size] for size in (6, -20))
    assert small.unusual.all()
    np.testing.assert_allclose(small.score, 6, rtol=0.3)
    np.testing.assert_allclose(large.score, 20, rtol=0.3)


def test_a_threshold_is_a_size_that_holds_soon_after_a_larger_spike_too():
    y = cycle(1100)
    y[[800, 900, 1000]] += [40, 20, 7]
    assert np.flatnonzero(rc.anomalies(hourly(y), threshold=12).unusual).tolist() == [800, 900]


def test_a_shift_is_unusual_for_a_while_and_then_becomes_the_rule():
    found = unusual(cycle(1400) + 30 * (np.arange(1400) >= 900))
    assert found[:100] == list(range(900, 1000))
    assert found[-1] < 900 + 256


def test_error_codes_are_one_short_incident_and_hide_no_later_spike():
    y = cycle(500)
    y[200:205] = -9999
    y[400] += 15
    assert {*range(200, 205), 400} <= set(unusual(y)) <= {*range(200, 215), 400}


def test_a_stuck_sensor_is_unusual():
    found = unusual(np.r_[50 + np.random.default_rng(0).normal(size=1000), [50.1] * 200])
    assert 1000 < found[0] < 1032


def test_a_value_that_cannot_be_scored_yet_has_no_score():
    found = rc.anomalies(hourly(cycle(40)))
    assert found[["expected", "score"]][:12].isna().all(axis=None)
    assert found[["expected", "score"]][12:].notna().all(axis=None)
    assert not found.unusual[:12].any()


def test_a_rise_too_slow_for_any_one_step_to_show_is_unusual():
    steps = np.arange(900)
    y = np.convolve(np.random.default_rng(0).normal(size=959), 0.9 ** np.arange(60), "valid") + (steps - 700).clip(
        0, 40
    )
    found = rc.anomalies(hourly(y)).query("unusual")
    assert len(found)
    assert found.index.isin(range(700, 900)).all()
    assert found.index[0] < 745
    assert (found.actual - found.expected > 8).all()


def test_a_drift_over_hundreds_of_steps_is_unusual_and_a_steady_trend_is_not():
    steps = np.arange(2200)
    found = rc.anomalies(hourly(cycle(2200) + (steps - 1600).clip(0, 400) / 12)).query("unusual")
    assert len(found)
    assert found.index.isin(range(1600, 2000)).all()
    assert (found.actual - found.expected).median() > 4
    assert not unusual(cycle(2200) + steps / 12)


def test_clean_series_of_many_kinds_are_seldom_unusual():
    random, steps = np.random.default_rng(0), np.arange(1000)
    gappy = random.normal(size=1000).cumsum()
    gappy[(steps % 150 > 100) | (random.random(1000) < 0.1)] = np.nan
    kinds = {
        "cycle": cycle(1000),
        "walk": random.normal(size=1000).cumsum(),
        "gaps": gappy,
        "growth": np.exp(steps / 200 + 0.05 * random.normal(size=1000)),
        "counts": random.poisson(3, 1000),
        "rare counts": random.poisson(0.05, 1000),
        "coarse": np.round(20 + 0.25 * random.normal(size=1000)),
        "skewed": random.lognormal(0, 0.5, 1000),
        "constant": np.full(1000, 7.0),
        "zero": np.zeros(1000),
        "line": 0.1 * steps,
        "wave": np.sin(2 * np.pi * steps / 24),
    }
    found = rc.anomalies(pd.concat([hourly(y, name) for name, y in kinds.items()]))
    assert np.isfinite(found[["expected", "score"]][found.time > "2024-01-02"]).all(axis=None)
    counts = found.groupby("series").unusual.sum()
    assert counts.max() <= 5, counts.to_dict()
    assert found.unusual.mean() < 0.002, counts.to_dict()
    assert found.expected[found.series == "rare counts"].min() >= 0


def test_a_nightly_job_is_not_unusual_but_its_absence_is():
    y = np.random.default_rng(0).normal(10, 1, 1200) + 200 * (np.arange(1200) % 24 == 2)
    y[986] = 10
    assert [at for at in unusual(y) if at > 100] == [986]


def test_monday_morning_is_not_unusual_in_an_office():
    steps = np.arange(168 * 8)
    y = ((steps % 168 < 120) & (abs(steps % 24 - 13) < 5)) * np.random.default_rng(0).normal(50, 3, len(steps))
    assert not [at for at in unusual(y) if at > 2 * 168 and at % 168 < 24]


def test_a_series_may_wander_during_a_gap_but_not_without_limit():
    y = np.random.default_rng(0).normal(size=1500).cumsum()
    y[500:600] = y[1000:1100] = np.nan
    y[600:] += y[499] + 20 - y[600]  # two standard deviations of a hundred steps
    y[1100:] += 300
    found = unusual(y)
    assert found[0] == 1100


def test_the_start_of_an_incident_ranks_above_the_rest_of_it():
    y = cycle(900)
    y[500:505] += 300 * np.array([1, -1, 1, -1, 1])
    y[800] += 30
    assert sorted(rc.anomalies(hourly(y)).score.nlargest(2).index) == [500, 800]


@pytest.mark.parametrize("level", [0, 5])
def test_a_change_in_a_constant_is_unusual(level):
    y = np.full(500, float(level))
    y[200], y[400] = 50, 50
    assert {200, 400} <= set(unusual(y)) <= {200, 201, 400, 401}


def test_a_score_does_not_depend_on_the_units():
    y = cycle(300) - 100
    np.testing.assert_allclose(rc.anomalies(hourly(y * 1e-9)).score, rc.anomalies(hourly(y * 1e9)).score, atol=1e-2)


@pytest.mark.parametrize("table", [hourly, frame])
@pytest.mark.parametrize("cut", [20, 70, 300])
def test_no_score_depends_on_later_values_or_on_whether_there_are_any(table, cut):
    y = cycle(400)
    expected = rc.anomalies(table(y))[:cut]
    assert_alike(rc.anomalies(table(y[:cut])), expected)
    assert_alike(rc.anomalies(table(np.r_[y[:cut], np.full(100, 1000)]))[:cut], expected)


def test_a_machines_own_cycle_is_followed_once_it_has_been_seen():
    y = np.arange(1500) % 37 + np.random.default_rng(0).normal(0, 0.3, 1500)
    y[1200] += 5
    data = frame(y).assign(ds=pd.date_range("2024-01-01", periods=1500, freq="min"))
    found = rc.anomalies(data)
    assert found[400:].query("unusual").index.tolist() == [1200]
    assert_alike(found[:300], rc.anomalies(data[:300]))


def test_a_cycle_of_numbered_steps_is_followed():
    y = np.tile(np.random.default_rng(0).normal(0, 20, 12), 40) + np.random.default_rng(1).normal(size=480)
    y[400] += 12
    assert np.flatnonzero(rc.anomalies(frame(y)).unusual).tolist() == [400]
    assert np.flatnonzero(rc.anomalies(frame(y), season=12).unusual).tolist() == [400]


@pytest.fixture(scope="module")
def channels():
    """Two series of two targets, with a spike, missing values, a target that starts late and a long gap."""
    y, z = cycle(160), cycle(160, 1)
    y[100], y[120], z[:50] = 200, np.nan, np.nan
    data = pd.concat([hourly(y, z=z), hourly(cycle(160, 2), "b", z=cycle(160, 3)).drop(index=range(80, 110))])
    return data, rc.anomalies(rc.Panel(data, target=["y", "z"]))


@settings(max_examples=6)
@given(st.sets(st.integers(3, 159), min_size=1, max_size=5))
def test_a_stream_gives_the_scores_of_the_batch_however_it_is_cut(channels, cuts):
    data, expected = channels
    history, *parts = (part for _, part in data.groupby(np.searchsorted(sorted(cuts), data.index, "right")))
    stream = rc.anomaly_stream(rc.Panel(history, target=["y", "z"]))
    assert_alike(pd.concat(map(stream.update, parts)), expected[expected.time > history.ds.max()])


def test_a_stream_resumes_takes_new_series_and_steps_from_plain_values(channels, tmp_path):
    data, expected = channels
    first, second = (own for _, own in data.groupby("unique_id"))
    stream = rc.anomaly_stream(rc.Panel(first[:99], target=["y", "z"]))
    assert stream.update(first.iloc[99].to_dict() | {"y": np.nan, "z": np.nan}).empty
    stream.update(first[99:100])
    stream.save(file := tmp_path / "state")
    stream = rc.anomaly_stream(rc.Panel(first[:60], target=["y", "z"]), resume=file)
    scores = np.concatenate([stream.step(values) for values in first[100:][["y", "z"]].to_dict("records")])
    wanted = expected[expected.series == "a"].pivot(index="time", columns="target", values="score")[100:]
    np.testing.assert_allclose(scores, wanted, rtol=1e-3, atol=1e-3)
    found = pd.concat([stream.update(second[:81]), stream.update(second[81:])])  # the first ends just after a gap
    assert_alike(found, expected[expected.series == "b"])
    with pytest.raises(rc.InputError, match="late or repeated"):
        stream.update(first[:1])
    with pytest.raises(rc.InputError, match="another model"):
        rc.anomaly_stream(first, resume=file)


def test_only_the_faulty_channel_is_unusual_and_missing_values_get_no_row(channels):
    data, found = channels
    assert len(found) == data[["y", "z"]].count().sum()
    assert found[found.unusual][["series", "target", "actual"]].to_numpy().tolist() == [["a", "y", 200]]


def test_several_ids_other_frames_and_mapped_files(tmp_path):
    data = pd.concat([hourly(cycle(60, i), site="ab"[i // 2], pump=i % 2) for i in range(4)]).drop(columns="unique_id")
    data.to_parquet(file := tmp_path / "data.parquet")
    found = rc.anomalies(rc.Panel(data, id=["site", "pump"]), threshold=1)
    assert found[["site", "pump"]].to_numpy().tolist() == data[["site", "pump"]].to_numpy().tolist()
    assert found.unusual.equals(found.score > 1)
    assert_alike(rc.anomalies(rc.Panel(file, id=["site", "pump"], mapped=True), threshold=1), found)
    other = rc.anomalies(rc.Panel(pl.from_pandas(data), id=["site", "pump"]))
    assert isinstance(other, pl.DataFrame)
    np.testing.assert_allclose(other["score"], found.score)


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0},
        {"threshold": "4"},
        {"threshold": np.nan},
        {"season": 10**9},
        {"false_alarm_rate": 0},
        {"false_alarm_rate": 5},
        {"threshold": 4, "false_alarm_rate": 0.01},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(rc.InputError, match=next(iter(settings))):
        rc.anomalies(frame([1, 2, 3]), **settings)
