"""How a forecaster's stream takes rows."""

import copy
import io
import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SHOP_ROLES, frame, quick, seasonal, shop

import recurra as rc
from recurra.forecasting.streaming import stepping

pytestmark = pytest.mark.filterwarnings("ignore::recurra.FallbackWarning", "ignore::recurra.DataWarning")
ROWS = shop(80, ahead=3)
NEXT = ROWS[(ROWS.unique_id == "a") & (ROWS.ds == "2020-03-01")]


@pytest.fixture(scope="module")
def model():
    return quick(3).fit(rc.Panel(ROWS, **SHOP_ROLES).until("2020-02-29"))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


def upto(rows, day):
    return rc.Panel(rows, **SHOP_ROLES).until(day)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEXT.assign(ds=pd.Timestamp("2020-02-29")), "'a': the row for 2020-02-29 is late or repeated"),
        (pd.concat([NEXT, NEXT]), "Send each row once"),
        (pd.concat([NEXT, NEXT.assign(unique_id="b", ds=pd.Timestamp("2020-01-05"))]), "'b'.* late"),
        (NEXT.assign(y="many"), "column 'y', row 0: 'many' is not a number"),
        (NEXT.assign(ds="soon"), "column 'ds'"),
        (NEXT.assign(ds=7), "are dates"),
        (NEXT.assign(ds=pd.Timestamp("2200-03-01")), "steps from the last row"),
        (NEXT.assign(ds=pd.Timestamp("2020-03-22")), "Future column 'promo' has no value for 2020-03-24"),
        (NEXT.assign(kind="y"), "changes the static column 'kind'"),
        (NEXT.drop(columns="visits"), "no column 'visits'"),
        (NEXT.assign(y=np.inf), "too large"),
    ],
)
def test_a_bad_row_raises_and_leaves_the_state(model, rows, message):
    stream = model.stream()
    before = stream.contents()
    with pytest.raises(rc.InputError, match=message):
        stream.update(rows)
    np.testing.assert_equal(stream.contents(), before)


def test_gaps_new_series_resets_and_other_forms_of_rows(model):
    stream, late = (
        model.stream(),
        ROWS[(ROWS.unique_id == "c") & (ROWS.ds > "2020-02-01")].assign(unique_id="d", kind="new"),
    )
    skipped = ROWS.ds.between("2020-03-01", "2020-03-04")
    whole = pd.concat([ROWS.assign(y=ROWS.y.mask(skipped), visits=ROWS.visits.mask(skipped)), late])
    stream.update(pl.from_pandas(ROWS[ROWS.ds == "2020-03-05"]))
    assert_same(
        stream.update(ROWS[ROWS.ds > "2020-03-05"].to_dict("records")), model.predict(whole[whole.unique_id < "d"])
    )
    assert_same(stream.update(late), model.predict(whole))
    stream.reset("a")
    assert stream.series == ["b", "c", "d"]
    again = ROWS[ROWS.unique_id == "a"][5:]
    alone = model.predict(again.assign(unique_id="new"))  # under its own name, it would be joined to its history
    assert_same(stream.feed(again), alone.assign(series="a"))
    stream.reset()
    assert stream.predict().empty


def test_future_values_may_come_before_or_after_and_be_corrected(model):
    own = ROWS[ROWS.unique_id == "a"]
    stream = model.stream(own[own.ds <= "2020-02-29"])
    assert stream.feed(NEXT).empty
    ahead = own[own.ds > "2020-03-01"][["unique_id", "ds", "promo", "price"]][:3]
    stream.update(ahead.assign(promo="sale", price=9))
    assert_same(stream.update(ahead), model.predict(upto(own, "2020-03-01")))


def test_step_equals_update(model):
    stream, today = model.stream(ROWS[ROWS.ds <= "2020-02-29"]), ROWS[ROWS.ds == "2020-03-01"]
    ahead = ROWS[ROWS.ds.between("2020-03-02", "2020-03-04")]
    values = {name: today[name].to_numpy() for name in ("y", "visits", "promo", "price")}
    for bad, future in ((values, None), (values | {"y": [1, 2]}, {}), (values | {"sales": 1}, {}), (5.0, {})):
        with pytest.raises(rc.InputError):
            stream.step(bad, future=future)
    found = stream.step(values, future={name: ahead[name].to_numpy().reshape(3, 3) for name in ("promo", "price")})
    expected = model.predict(upto(ROWS, "2020-03-01"))
    np.testing.assert_allclose(found.reshape(9, 5), expected.iloc[:, 3:-1], atol=1e-4)
    assert_same(stream.predict(), expected)


@pytest.fixture(scope="module")
def plain():
    return [quick(2, season=4, difference=lag).fit(frame(seasonal(80, 4))) for lag in (None, 3)] + [
        rc.SeasonalNaive(2, 4).fit(frame(seasonal(80, 4)))
    ]


@settings(max_examples=25)
@given(st.lists(st.one_of(st.none(), st.integers(-3, 90)), min_size=1, max_size=40), st.integers(0, 2))
def test_any_values_with_any_gaps_step_by_step(plain, values, which):
    model, rows = plain[which], frame([5, *(np.nan if value is None else value for value in values), 7])
    stream = model.stream(rows[:1])
    *_, found = (stream.step(value) for value in rows.y[1:])
    np.testing.assert_allclose(found[0, 0], model.predict(rows).iloc[:, 3:-1], rtol=1e-4, atol=1e-3)


def test_new_rows_are_read_as_the_training_file_was(tmp_path):
    days = pd.date_range("2021-01-01", periods=31)
    (tmp_path / "a.csv").write_text("Tag;Umsatz\n" + "".join(f"{day:%d/%m/%Y};1.000,5\n" for day in days))
    stream = rc.Naive(1).fit(rc.Panel(tmp_path / "a.csv")).stream()
    (tmp_path / "b.csv").write_text("tag;umsatz\n01/02/2021;1.250\n")
    assert stream.update(tmp_path / "b.csv")[["time", "forecast"]].to_numpy().tolist() == [
        [pd.Timestamp("2021-02-02"), 1250]
    ]


def test_clock_changes_and_jitter():
    rows = frame(seasonal(200, 24)).assign(ds=pd.date_range("2022-10-23", periods=200, freq="h", tz="Europe/Berlin"))
    model = quick(2).fit(rows[:160])
    stream, late = model.stream(), rows.assign(ds=(rows.ds + pd.Timedelta("40s")).dt.tz_convert("UTC"))
    *_, found = (stream.update(late[i : i + 1]) for i in range(160, 200))
    assert_same(found, model.predict(rows))


@pytest.mark.slow
def test_it_resumes_in_another_process_and_only_with_its_own_model(model, tmp_path):
    stream = model.stream()
    stream.update(NEXT)
    model.save(tmp_path / "m")
    stream.save(tmp_path / "state")
    script = "import recurra as rc; print(rc.load('m').stream(resume='state').predict('a').forecast.tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == str(
        stream.predict("a").forecast.tolist()
    )
    with pytest.raises(rc.InputError, match="state of another model"):
        rc.Naive(3).fit(ROWS).stream(resume=tmp_path / "state")


def test_events_are_summed_as_in_training_and_rows_without_times_are_counted(tmp_path):
    times = pd.Timestamp("2021") + pd.to_timedelta([1, 5, 30, 60, 61, 130, 131], "h")
    events = pd.DataFrame({"ds": times, "y": 1.0})
    model = rc.SeasonalNaive(3, 3).fit(rc.Panel(events[:5], freq="D", aggregate="sum"))
    assert list(model.stream().update(events[5:]).forecast) == list(model.predict(events).forecast) == [0, 0, 2]
    (tmp_path / "a.csv").write_text("load\n4\n6\n5\n")
    stream = rc.Naive(1).fit(tmp_path / "a.csv").stream()
    assert [stream.update({"load": value}).loc[0, ["time", "forecast"]].tolist() for value in (7, 9)] == [
        [5, 7],
        [6, 9],
    ]


def days(values, first="2021-01-01"):
    return frame(values).assign(ds=pd.date_range(first, periods=len(values)))


@pytest.mark.parametrize("alone", [True, False])
def test_a_mistyped_year_is_undone_by_the_next_good_row_even_after_a_restart(alone, tmp_path):
    rows = days(seasonal(44))
    model, mistyped = rc.SeasonalNaive(3).fit(rows[:40]), days([999], "2022-02-12")
    stream = model.stream()
    for part in [rows[40:42], mistyped] if alone else [pd.concat([rows[40:42], mistyped])]:
        stream.update(part)
    stream.save(tmp_path / "state")
    stream = model.stream(resume=tmp_path / "state")
    with pytest.raises(rc.InputError, match="late or repeated"):
        stream.update(rows[41:42])
    with pytest.warns(rc.DataWarning, match="Dropped the row of series 'a' for 2022-02-12"):
        assert_same(stream.update(rows[42:]), model.predict(rows))


@pytest.mark.parametrize("later", [days([1], "2021-02-13"), days([1, 2], "2021-06-01")], ids=["short", "confirmed"])
def test_a_late_row_does_not_undo_a_real_gap(later):
    rows = days(seasonal(41))
    stream = rc.Naive(1).fit(rows[:40]).stream()
    for i in range(len(later)):
        stream.update(later[i : i + 1])
    with pytest.raises(rc.InputError, match="late or repeated"):
        stream.update(rows[40:])


@pytest.mark.parametrize(
    "changes",
    [{}, {"ds": "2020-03-01"}, {"y": None}, {"y": "51"}, {"promo": "SALE"}, {"kind": None}, {"ds": "2020-03-02"}],
    ids=str,
)
def test_a_dict_is_read_as_its_frame_is(model, changes):
    row = NEXT.iloc[0].to_dict() | changes
    assert_same(model.stream().update(row), model.stream().update(pd.DataFrame([row])))


def test_among_summed_events_a_row_of_future_values_does_not_move_the_origin():
    events = days([1.0] * 9).assign(price=2.0)
    model = rc.Sarima(1, (0, 1, 0)).fit(
        rc.Panel(events.assign(y=range(1, 10)), future="price", freq="D", aggregate="sum")
    )
    stream = model.stream()
    stream.feed({"unique_id": "a", "ds": "2021-01-12", "price": 2.0})
    assert stream.contents()["state"]["stream.count"].tolist() == [9]
    assert stream.update(days([5.0], "2021-01-11").assign(price=2.0)).time[0] == pd.Timestamp("2021-01-12")


def test_among_summed_events_a_silent_series_is_zero_until_its_rows_come():
    events = pd.concat([days(seasonal(50)), days(seasonal(50, seed=1)).assign(unique_id="b")])
    early, of_a = events.ds < "2021-01-21", events.unique_id == "a"
    model = rc.SeasonalNaive(3).fit(rc.Panel(events[early], freq="D", aggregate="sum"))
    stream, expected = model.stream(), model.predict(events[early | of_a])
    assert list(expected.forecast[3:]) == [0, 0, 0]
    for found in (stream.update(events[~early & of_a]), stream.predict()):
        assert_same(found, expected)
    assert_same(stream.update(events[~early & ~of_a]), model.predict(events))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2022-10-26", periods=130, freq="h", tz="Europe/Berlin"),
        pd.date_range("2001", periods=130, freq="ME"),
        pd.date_range("2021", periods=130, freq="B"),
        pd.RangeIndex(5, 395, 3),
    ],
    ids=["hours", "months", "workdays", "numbers"],
)
@pytest.mark.parametrize("ids", [{"shop": 7}, {"shop": "a", "item": 3}], ids=str)
def test_each_table_of_a_run_of_dicts_is_that_of_predict_and_is_the_callers_own(times, ids):
    rows = pd.DataFrame({**ids, "ds": times, "y": seasonal(130), "z": seasonal(130, seed=1)})
    data = rc.Panel(rows, id=list(ids), time="ds", target=["y", "z"])
    model = rc.Naive(3).fit(data.until(times[39]))
    stream = model.stream()
    for i, row in enumerate(rows[40:].to_dict("records"), 40):
        found = stream.update(row)
        if i in (43, 97, 129):
            pd.testing.assert_frame_equal(found, model.predict(data.until(times[i])))
        if i in (41, 42):
            found.iloc[0] = found.iloc[-1]
            found.index.name = found.columns.name = "changed"


def test_a_stream_can_be_copied_and_keeps_its_earlier_results():
    rows = frame(y := seasonal(120))
    model = rc.SeasonalNaive(3, 7).fit(rows[:40])
    stream = model.stream()
    found = [stream.step(value)[0, 0] for value in y[40:80]]
    np.testing.assert_allclose(found[-2], model.predict(rows[:79]).iloc[:, 3:-1])
    for each in (copy.deepcopy(stream), pickle.loads(pickle.dumps(stream)), stream):
        *_, last = (each.step(value)[0, 0] for value in y[80:])
        np.testing.assert_allclose(last, model.predict(rows).iloc[:, 3:-1])


def test_a_step_of_many_series_is_taken_in_batches_and_still_names_those_that_fall_back(monkeypatch):
    rows = pd.concat(frame(seasonal(2 if i == 3 else 40, seed=i), i) for i in range(5))
    model = quick(2, season=7, fallback=True).fit(rows)
    whole = model.stream()
    expected = whole.step(np.arange(5))
    monkeypatch.setattr(stepping, "numbers_at_once", lambda: 2 * sum(model.predictor_.workload()))
    batched = model.stream()
    np.testing.assert_allclose(batched.step(np.arange(5)), expected, 1e-5)
    with pytest.warns(rc.FallbackWarning, match=r"1 series.*: '?3'?\.$"):
        assert_same(batched.predict(), whole.predict())


@pytest.fixture(scope="module")
def lone():
    rows = days(seasonal(60)).assign(kind="x", visits=seasonal(60, seed=1))
    return quick(2, transform="log").fit(rc.Panel(rows, static="kind", past="visits"))


@pytest.mark.parametrize(
    "changes",
    [{}, {"y": None}, {"y": -1}, {"y": np.inf}, {"visits": None}, {"kind": None}, {"kind": "z"}, {"ds": "2021-03-01"}],
    ids=str,
)
def test_a_dict_for_the_only_series_has_the_result_or_the_error_of_its_frame(lone, changes):
    row, outcomes = {"unique_id": "a", "ds": "2021-03-02", "y": 50, "visits": 40.5, "kind": "x"} | changes, []
    for form in (row, pd.DataFrame([row])):
        (stream := lone.stream()).changes()
        try:
            outcome = stream.update(form).to_dict("list")
        except rc.InputError as error:
            outcome = str(error)
        outcomes.append((outcome, stream.changes(), stream.contents()))
    np.testing.assert_equal(*outcomes)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([None, ["a"], ["c", "b"]]), st.integers(1, 170), st.booleans()), max_size=4))
def test_steps_without_a_forecast_are_read_once_one_is_asked_for(runs):
    rng = np.random.default_rng(0)
    values = {name: list(rng.normal(size=length)) for name, length in zip("abc", (3, 40, 140), strict=True)}

    def rows():
        return pd.concat(frame(y, name) for name, y in values.items())

    model = rc.Mean(2).fit(rows())  # its forecast depends on every value
    stream = model.stream()
    for series, count, asked in runs:
        for step in range(count):
            new = rng.normal(size=len(series or values))
            forecast = asked and step == count - 1
            assert (stream.step(new, series, forecast=forecast) is not None) == forecast
            for name, value in zip(series or values, new, strict=True):
                values[name].append(value)
    assert_same(stream.predict(), model.predict(rows()))


def test_steps_without_a_forecast_need_no_future_values_and_are_saved(model, tmp_path):
    stream = model.stream(ROWS[ROWS.ds <= "2020-02-29"])
    for _, day in ROWS[ROWS.ds.between("2020-03-01", "2020-03-09")].groupby("ds"):
        stream.step({name: day[name].to_numpy() for name in ("y", "visits", "promo", "price")}, forecast=False)
    stream.save(tmp_path / "state")
    found = model.stream(resume=tmp_path / "state").update(ROWS[ROWS.ds > "2020-03-09"])
    assert_same(found, model.predict(ROWS))


def test_a_value_that_the_model_cannot_read_is_refused_at_once_without_a_forecast_too(lone):
    stream = lone.stream()
    before = stream.contents()
    with pytest.raises(rc.InputError, match="negative"):
        stream.step({"y": -1, "visits": 3}, forecast=False)
    np.testing.assert_equal(stream.contents(), before)


def test_a_state_is_saved_to_a_buffer_or_a_url(model):
    stream, buffer = model.stream(), io.BytesIO()
    expected = stream.update(NEXT)
    stream.save(buffer)
    stream.save("memory://streams/state")
    for file in (io.BytesIO(buffer.getvalue()), "memory://streams/state"):
        assert_same(model.stream(resume=file).predict(), expected)


def test_a_list_of_values_continues_a_model_that_was_fitted_on_an_array():
    model = rc.Mean(2).fit(np.array([1.0, 2.0, 3.0]))
    assert_same(model.stream().update([4.0, 10.0]), model.predict(np.array([1.0, 2.0, 3.0, 4.0, 10.0])))


def test_an_interrupt_while_a_checkpoint_moves_loses_no_step(monkeypatch):
    rows = frame(y := seasonal(151))
    model = rc.Mean(2).fit(rows[:40])
    stream = model.stream()
    for value in y[40:150]:
        stream.step(value, forecast=False)
    with monkeypatch.context() as patch:
        patch.setattr(stepping.Stepping, "advance", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            stream.step(y[150], forecast=False)
    stream.step(y[150], forecast=False)
    assert_same(stream.predict(), model.predict(rows))
