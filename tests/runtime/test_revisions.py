"""A stream takes corrected, late and repeated rows, and recovers from mistyped times."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SHOP_ROLES, frame, quick, seasonal, shop

import recurra as rc

pytestmark = pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
YEAR = pd.DateOffset(years=1)


def dated(steps, name="a", freq="D", seed=0):
    return frame(seasonal(steps, seed=seed), name).assign(ds=pd.date_range("2021-01-01", periods=steps, freq=freq))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def mean():
    """Its forecast depends on every value of the history."""
    return rc.Mean(2).fit(dated(30))


@settings(max_examples=15)
@given(st.integers(1, 260), st.lists(st.tuples(st.integers(-99, 12), st.integers(1, 70)), min_size=1, max_size=6))
def test_any_run_of_new_late_and_corrected_rows_gives_what_predict_does(mean, history, sends):
    rng = np.random.default_rng(0)
    values = pd.Series(rng.normal(size=history), range(history))
    stream = mean.stream(days_of(values))
    for offset, count in sends:
        first = values.index.max() + offset
        sent = pd.Series(rng.normal(size=count), range(first, first + count))[::2]
        values = sent.combine_first(values)
        found = stream.update(days_of(sent), revise=True)
    assert_same(found, mean.predict(rc.Panel(days_of(values), freq="D")))


def days_of(values):
    return frame(values).assign(ds=pd.Timestamp("2030") + pd.to_timedelta(values.index, "D"))


@pytest.mark.filterwarnings("ignore::recurra.DataWarning")
@pytest.mark.parametrize("default", [False, True])
def test_a_correction_after_many_single_steps_and_a_restart(default, tmp_path):
    rows = dated(330)
    model = rc.Forecaster(3, training=rc.Training(steps=0)) if default else quick(3)
    stream = model.fit(rows[:160]).stream()
    for value in rows.y[160:].mask(rows.index[160:] == 325):
        stream.step(value)
    stream.save(tmp_path / "state")
    rows.loc[[230, 328], "y"] += 40
    found = model.stream(resume=tmp_path / "state").feed(rows.loc[[230, 325, 328]], revise=True)
    assert_same(found, model.predict(rows))


def test_a_correction_changes_only_the_columns_that_it_gives():
    rows = shop(60, ahead=3)
    model = quick(3).fit(rc.Panel(rows, **SHOP_ROLES))
    stream = model.stream()
    rows.loc[57, ["visits", "promo"]] = 200, "sale"
    found = stream.update(rows.loc[[57]].assign(y=np.nan, price=np.nan), revise=True)
    assert_same(found, model.predict(rows))


def test_corrections_of_a_few_future_values_leave_those_between_them():
    rows = shop(60, ahead=3)
    model = quick(3).fit(rc.Panel(rows, **SHOP_ROLES))
    stream = model.stream()
    rows.loc[[54, 56, 58], "price"] = 2.5
    assert_same(stream.update(rows.loc[[54, 56, 58], ["unique_id", "ds", "price"]], revise=True), model.predict(rows))


def test_the_window_is_the_last_100_steps_and_a_refused_call_changes_nothing(mean):
    rows = pd.concat([dated(300), dated(300, "b")], ignore_index=True)
    stream = mean.stream(rows)
    before = stream.contents()
    with pytest.raises(rc.InputError, match=r"'b': the row for 2021-07-19 is too late: only the last 100 steps"):
        stream.update(rows.loc[[200, 499]].assign(y=0), revise=True)
    with pytest.raises(rc.InputError, match="steps from the last row"):
        stream.update(
            pd.concat([rows.loc[[200]].assign(y=0), days_of(pd.Series([1])).assign(unique_id="b")]), revise=True
        )
    np.testing.assert_equal(stream.contents(), before)
    rows.loc[200, "y"] = 0
    assert_same(stream.update(rows.loc[[200]], revise=True), mean.predict(rows))


def test_a_revision_keeps_the_place_of_a_series_whose_last_steps_were_missing(mean):
    stream = mean.stream()
    stream.step(np.nan)
    assert stream.update(dated(30).tail(1).assign(y=0), revise=True).time[0] == pd.Timestamp("2021-02-01")


def test_a_repeat_is_passed_over_only_if_it_is_the_same(mean):
    rows, stream = dated(34), mean.stream()
    first = stream.update(rows[30:32])
    assert stream.update(rows[28:32], repeats=True).equals(first)
    with pytest.raises(rc.InputError, match="late or repeated"):
        stream.update(rows[31:].assign(y=0), repeats=True)
    assert_same(stream.update(pd.concat([rows[31:], rows[33:]]), repeats=True), mean.predict(rows))


def summed(rows):
    return rc.Panel(rows, freq="D", aggregate="sum")


def test_a_revised_sum_replaces_its_own_step_and_no_other():
    rows = dated(40)
    model = rc.Mean(2).fit(summed(rows))
    rows.loc[[30, 36], "y"] = 500
    assert_same(model.stream().update(rows.loc[[30, 36]], revise=True), model.predict(summed(rows)))


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(("freq", "wrong"), [("D", 2), ("D", 20), ("B", 3), ("W", 4), ("MS", 3), ("12h", 5)])
def test_rows_with_next_years_date_are_undone_by_the_next_good_row(freq, wrong, together, tmp_path):
    rows = dated(100, freq=freq)
    model = rc.Mean(2).fit(rows[:60])
    stream = model.stream()
    mistyped = rows[61 : 61 + wrong].assign(y=999)
    mistyped["ds"] += pd.Timedelta(weeks=52) if freq in ("B", "W") else YEAR
    sent = pd.concat([rows[60:61], mistyped])
    for part in [sent] if together else [sent[i : i + 1] for i in range(len(sent))]:
        stream.update(part)
    stream.save(tmp_path / "state")
    later = rows[61 + wrong : 63 + wrong]
    with pytest.warns(rc.DataWarning, match="Dropped the rows of series 'a' from"):
        found = model.stream(resume=tmp_path / "state").update(later)
    expected = rows[: 63 + wrong].assign(y=rows.y.mask(rows.index.isin(mistyped.index)))
    assert_same(found, model.predict(expected))


@pytest.mark.parametrize("resent", [False, True])
@pytest.mark.parametrize(
    ("freq", "good", "wrong", "months"),
    [("D", 40, 2, 1), ("D", 45, 9, 3), ("D", 30, 2, 1), ("B", 45, 2, 1), ("h", 60, 30, 1), ("12h", 41, 5, 2)],
)
def test_rows_with_a_wrong_month_are_undone_by_the_next_good_row(freq, good, wrong, months, resent):
    rows = dated(100, freq=freq)
    model = rc.Mean(2).fit(rows[:good])
    stream = model.stream()
    mistyped = rows[good : good + wrong].assign(y=999)
    mistyped["ds"] += pd.DateOffset(months=months)
    for i in range(wrong):
        stream.update(mistyped[i : i + 1])
    with pytest.warns(rc.DataWarning, match="Dropped the rows of series 'a' from"):
        found = stream.update(rows[good if resent else good + wrong :])
    assert_same(found, model.predict(rows if resent else rows.assign(y=rows.y.drop(mistyped.index))))


def test_a_revision_fills_a_gap_of_a_whole_month_and_drops_nothing(mean):
    rows, stream = dated(61), mean.stream()
    stream.update(rows[30:31])
    stream.update(rows[59:])  # February is missing
    assert_same(stream.update(rows[31:59], revise=True), mean.predict(rows))


def test_a_new_series_that_starts_with_next_years_date_starts_again(mean):
    rows, stream = dated(34, "new")[30:], mean.stream()
    for i in range(2):
        stream.feed(rows[i : i + 1].assign(ds=rows.ds + YEAR))
    with pytest.warns(rc.DataWarning, match="mistyped"):
        assert_same(stream.feed(rows[2:]), mean.predict(rows[2:]))


def test_a_long_gap_that_many_rows_have_confirmed_stays(mean):
    rows, stream = dated(600), mean.stream()
    stream.update(rows[400:450])
    stream.update(rows[450:])
    with pytest.raises(rc.InputError, match="late or repeated"):
        stream.update(rows[30:31])


def test_a_late_value_in_a_gap_of_weeks_fills_it_if_it_is_a_revision(mean):
    rows, stream = dated(61), mean.stream()
    stream.update(rows[60:])
    expected = rows.assign(y=rows.y.mask((rows.index > 30) & (rows.index < 60)))
    assert_same(stream.update(rows[30:31], revise=True), mean.predict(expected))


@pytest.mark.parametrize("name", ["a", "b", "new"])
def test_an_event_with_next_years_date_does_not_turn_the_other_series_to_zero(name):
    rows = pd.concat([dated(42, each, seed=i) for i, each in enumerate("abc")]).sort_values("ds", kind="stable")
    model = rc.SeasonalNaive(3).fit(summed(rows[:120]))
    stream = model.stream()
    stray = rows[120:121].assign(unique_id=name, ds=pd.Timestamp("2022-02-10"))
    found = stream.update(pd.concat([rows[120:123], stray]))
    assert_same(found[found.series == "c"], model.predict(summed(rows[:123])).query("series == 'c'"))
    if name != "new":
        with pytest.warns(rc.DataWarning, match="mistyped"):
            assert_same(stream.update(rows[123:]), model.predict(summed(rows)))


def test_threads_that_share_a_stream_get_what_one_thread_would(mean):
    def feed(stream, thread):
        for i in range(8):
            stream.feed({"unique_id": f"{thread}-{i}", "ds": "2021-01-31", "y": 10 * thread + i})
            stream.step(i, f"{thread}-{i}")

    alone, shared = mean.stream(), mean.stream()
    for thread in range(4):
        feed(alone, thread)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(feed, [shared] * 4, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(shared.predict(), alone.predict())
