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


@pytest.mark.parametrize("horizon", [1, 9])
def test_forecasts_are_those_of_predict_from_a_horizon_before(horizon):
    rows = frame(seasonal(120))
    model = rc.Naive(horizon).fit(rows[:100])
    timeline = rc.monitor(model, rows).timeline
    expected = pd.concat([model.predict(rows[: end - horizon]).tail(1) for end in range(101, 121)], ignore_index=True)
    pd.testing.assert_frame_equal(timeline[expected.columns], expected)
    assert list(timeline.actual) == list(rows.y[100:])
    with pytest.raises(rc.InputError, match=r"nothing to judge.* after 100"):
        rc.monitor(model, rows[:100])


def test_a_slide_that_the_next_step_hides_is_an_alarm_over_the_horizon():
    y = 1000 + np.random.default_rng(0).normal(size=560)
    y[500:] -= 0.5 * np.arange(60)
    assert not rc.monitor(rc.Naive(1).fit(frame(y[:480])), frame(y)).alarm
    found = rc.monitor(rc.Naive(14).fit(frame(y[:480])), frame(y))
    assert (found.alarm, found.alarms.direction[0]) == (True, "below")
    assert 500 < found.alarms.start[0] < 520


@pytest.mark.parametrize("model", [rc.Naive(1), rc.Sarima(1, (0, 1, 1), (0, 0, 0, 7), jobs=1)], ids=["naive", "sarima"])
@pytest.mark.parametrize("change", [-800, 500])
def test_a_shift_of_level_is_an_alarm_however_fast_the_model_follows_it(model, change):
    y = 1000 + np.random.default_rng(0).normal(0, 10, 560).cumsum() / 10 + np.random.default_rng(1).normal(0, 5, 560)
    y[500:] += change
    model = model.clone().fit(days(y[:480]))
    during, after = (rc.monitor(model, days(y[:end])) for end in (510, 560))
    assert during.alarm
    assert during.summary.since[0] == days(y).ds[505]
    assert (after.alarm, len(after.alarms)) == (False, 1)
    if isinstance(model, rc.Naive):  # which errs only once
        assert during.alarms.direction[0] == "shifted"
        assert during.alarms.bias[0] == pytest.approx(change, rel=0.05)
        assert f"{'above' if change > 0 else 'below'} their earlier level" in during.findings()[1]


@pytest.mark.parametrize("model", [rc.Naive(1), rc.Mean(1)], ids=["that follows", "that does not"])
def test_a_closure_of_a_few_steps_is_no_shift(model):
    y = 1000 + np.random.default_rng(0).normal(0, 10, 560)
    y[500:504] = 0
    assert "shifted" not in set(rc.monitor(model.fit(days(y[:480])), days(y)).alarms.direction)


def test_a_shift_that_was_forecast_is_no_alarm():
    rows = days(np.zeros(560)).assign(sale=lambda rows: 1.0 * ((rows.index < 40) | (rows.index >= 500)))
    rows["y"] = 1000 + 800 * rows.sale + np.random.default_rng(0).normal(0, 10, 560)
    model = rc.Sarima(1, (1, 0, 0), (0, 0, 0, 7), jobs=1).fit(rc.Panel(rows[:480], future="sale"))
    assert rc.monitor(model, rows).alarms.empty


@pytest.mark.parametrize("history", [1000, 20])
def test_errors_that_come_in_long_runs_are_no_alarm(history):
    walks = np.random.default_rng(0).normal(size=(4, 3000)).cumsum(axis=1)
    rows = pd.concat(frame(y, i) for i, y in enumerate(walks))
    model = rc.Naive(24, nonnegative=False).fit(rows[rows.ds <= 1000])
    assert len(rc.monitor(model, rows[rows.ds > 1000 - history]).alarms) == 0


def test_the_usual_error_of_a_random_walk_is_that_of_a_whole_horizon():
    walks = np.random.default_rng(1).normal(size=(200, 700)).cumsum(axis=1)
    rows = pd.concat(frame(y, i) for i, y in enumerate(walks))
    found = rc.monitor(rc.Naive(24, nonnegative=False).fit(rows[rows.ds <= 650]), rows)
    assert found.summary.validation_mae.mean() == pytest.approx((24 * 2 / np.pi) ** 0.5, rel=0.03)


@pytest.mark.parametrize(("rough_months", "alarmed"), [([7, 8], False), ([1, 2], True)])
def test_errors_that_are_as_large_at_that_time_each_year_are_no_alarm(rough_months, alarmed):
    rows = days(np.zeros(3 * 365))
    rough = np.where(rows.ds < "2022", rows.ds.dt.month.isin([7, 8]), rows.ds.dt.month.isin(rough_months))
    rows["y"] = 100 + np.random.default_rng(0).normal(size=len(rows)) * np.where(rough, 8, 1)
    assert rc.monitor(rc.Mean(3).fit(rows[rows.ds < "2022"]), rows).timeline.alarm.any() == alarmed


def test_among_thousands_of_series_the_time_of_year_still_counts():
    times = pd.date_range("2020-01-01", "2021-08-31")
    noise = np.random.default_rng(0).normal(size=(2500, len(times)))
    noise[7, times.month.isin([7, 8])] *= 8
    noise[9, times >= "2021-07-01"] *= 8
    series, steps = np.indices(noise.shape).reshape(2, -1)
    panel = rc.Panel(pd.DataFrame({"unique_id": series, "ds": times[steps], "y": 100 + noise.ravel()}))
    found = rc.monitor(rc.Naive(1).fit(panel.until("2021-06-30")), panel)
    assert set(found.alarms.series) == {9}
    assert found.timeline.series.tolist() == np.arange(2500).repeat(62).tolist()


def test_the_usual_error_is_that_of_the_horizons_last_step():
    cycle = 50 + 10 * np.sin(2 * np.pi * np.arange(900) / 7) + np.random.default_rng(0).normal(size=(10, 900))
    rows = pd.concat(frame(y, i) for i, y in enumerate(cycle))
    model = rc.Naive(25).fit(rows[rows.ds <= 800])
    usual = np.abs(cycle[:, 425:800] - cycle[:, 400:775]).mean()
    assert rc.monitor(model, rows).summary.validation_mae.mean() == pytest.approx(usual, rel=0.06)


@pytest.mark.slow
def test_a_summer_of_load_has_few_alarms(shared):
    data = rc.Panel(shared / "vic_elec" / "vic_elec.csv", time="Time", target="Demand", timezone="Australia/Melbourne")
    model = rc.Forecaster(48, training=rc.Training(steps=0)).fit(data.until("2013-11-30"))
    alarms = rc.monitor(model, data.until("2014-03-15")).alarms
    assert len(alarms) <= 4
    assert (alarms.start > "2014-01-12").all()  # when a record heat wave began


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
    named = found.timeline[found.timeline.time.between(alarm.start, alarm.end)]
    assert alarm.bias == pytest.approx((named.actual - named.forecast).mean()) == pytest.approx(change, rel=0.2)
    assert f"with errors {named.error.abs().mean():.1f} times" in found.findings()[1]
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
