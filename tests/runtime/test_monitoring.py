import numpy as np
import pandas as pd
import pytest
from samples import frame, quick, seasonal

import recurra as rc


@pytest.mark.slow
@pytest.mark.parametrize(("horizon", "roles"), [(1, {"future": ["day_type"]}), (14, {})])
def test_the_pandemic_raises_an_alarm_and_2019_does_not(cta, horizon, roles, tmp_path):
    data = rc.Panel(cta, target="rail_boardings", **roles)
    rc.Forecaster(horizon).fit(data.until("2018")).save(tmp_path / "m")
    found = rc.monitor(rc.load(tmp_path / "m"), data.until("2020-03-25"))
    assert not found.timeline.set_index("time").alarm["2019-03":"2019-10"].any()
    assert found.alarm
    assert pd.Timestamp("2020-03-12") < found.summary.since[0] <= pd.Timestamp("2020-03-25")


@pytest.fixture(scope="module", params=["network", "baseline"])
def model(request):
    return (quick(3, steps=60, season=7) if request.param == "network" else rc.SeasonalNaive(3, 7)).fit(
        frame(seasonal(600))
    )


def test_stationary_series_raise_no_alarm_even_if_unseen(model):
    found = rc.monitor(model, pd.concat(frame(seasonal(1600, seed=i) * (1 + i), "abcdef"[i]) for i in range(6)))
    assert len(found.timeline) == 6000
    assert not found.timeline.alarm.any()
    assert found.timeline.unusual.mean() < 0.003
    assert "No drift alarm in 6 series" in found.findings()[0]


def test_a_spike_is_unusual_but_no_alarm(model):
    y = seasonal(700)
    y[650] += 200
    timeline = rc.monitor(model, frame(y)).timeline.set_index("time")
    assert timeline.unusual[651]
    assert not timeline.unusual.loc[:650].any()
    assert not timeline.alarm.any()


def test_lasting_drift_is_an_alarm_until_it_ends(model):
    y = seasonal(1000)
    y[700:760] += np.random.default_rng(1).normal(0, 12, 60)
    during, after = (rc.monitor(model, frame(y[:end])) for end in (760, 1000))
    assert during.alarm
    assert 700 < during.summary.since[0] < 725
    assert during.summary.mae[0] > 3 * during.summary.validation_mae[0]
    assert not after.alarm


def test_errors_are_those_of_a_backtest():
    rows, model = frame(seasonal(120)), rc.SeasonalNaive(1, 7)
    timeline, tested = rc.monitor(model.fit(rows[:100]), rows).timeline, rc.backtest(model, rows, start=101)
    pd.testing.assert_frame_equal(
        timeline[["time", "forecast", "hi_95", "actual"]], tested[["time", "forecast", "hi_95", "actual"]]
    )
    with pytest.raises(rc.InputError, match=r"nothing to judge.* after 100"):
        rc.monitor(model, rows[:100])


def days(y, name="a"):
    return frame(y, name).assign(ds=pd.date_range("2020-01-01", periods=len(y)))


@pytest.mark.parametrize(("change", "direction"), [(3, "above"), (-3, "below")])
def test_an_alarm_that_has_ended_is_listed_with_its_dates_direction_and_size(change, direction):
    y = 1000 + np.random.default_rng(0).normal(size=400).cumsum()
    y[250:] += change * np.arange(1, 151).clip(max=40)
    found = rc.monitor(rc.Naive(1).fit(days(y[:200])), days(y))
    alarm, flagged = found.alarms.iloc[0], found.timeline.time[found.timeline.alarm]
    assert (found.alarm, len(found.alarms), alarm.direction, alarm.ongoing) == (False, 1, direction, False)
    assert (alarm.start, alarm.end, alarm.steps) == (flagged.min(), flagged.max(), len(flagged))
    assert alarm.bias == pytest.approx(change, rel=0.2)
    assert found.findings()[0] == (
        f"No alarm now, but 1 earlier alarm: it ran from {alarm.start.date()} to {alarm.end.date()}."
    )


@pytest.mark.parametrize("end", [198, 200, 215])
def test_a_series_that_falls_silent_is_named_and_is_an_alarm(end):
    rows = pd.concat([days(seasonal(end + 85)), days(seasonal(end, seed=1), "b"), days(seasonal(end + 83), "late")])
    found = rc.monitor(rc.SeasonalNaive(1).fit(rc.Panel(rows).until("2020-07-18")), rows)
    since = pd.Timestamp("2020-01-01") + pd.Timedelta(days=end)
    assert found.alarm
    assert found.alarms[["series", "direction", "start", "steps"]].to_numpy().tolist() == [["b", "silent", since, 85]]
    assert found.summary.set_index("series").alarm.to_dict() == {"a": False, "b": True, "late": False}
    assert found.findings()[0] == f"Silence alarm since {since.date()}: no new values have come for 'b'."


def test_silence_is_judged_for_each_target_and_against_a_series_own_gaps():
    sparse, retired = days(seasonal(291), "sparse")[::10], days(seasonal(100), "retired")
    rows = pd.concat([days(seasonal(300)), sparse, retired], ignore_index=True)
    rows["z"] = rows.y.mask((rows.unique_id == "a") & (rows.index >= 250))
    data = rc.Panel(rows, target=["y", "z"])
    alarms = rc.monitor(rc.SeasonalNaive(1).fit(data.until("2020-07-18")), data).alarms.query("direction == 'silent'")
    assert alarms[["series", "target", "ongoing"]].to_numpy().tolist() == [
        ["a", "z", True],
        ["retired", "y", False],
        ["retired", "z", False],
    ]


def test_a_series_that_the_data_lacks_altogether_is_named():
    model = rc.SeasonalNaive(1).fit(pd.concat([days(seasonal(200)), days(seasonal(200), "b")]))
    found = rc.monitor(model, days(seasonal(300)))
    assert (found.alarm, found.absent, "no row for them: 'b'" in found.findings()[1]) == (False, ["b"], True)
