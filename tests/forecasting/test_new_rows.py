"""Rows that continue or overlap a model's history give what the whole history would, after loading too."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored_defaults
import stored_models
from catalogues import ROLES, WEEKS, catalogue, pretrained
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from samples import SHOP_ROLES, quick, shop

import recurra as rc

STEPS, FITTED = 1130, 1100  # more than a model file keeps
DAYS = pd.date_range("2020-01-01", periods=STEPS + 4)
ROWS = shop(STEPS, ahead=4)
ROWS = ROWS[(ROWS.unique_id != "a") | (ROWS.ds >= DAYS[800])]
MODELS = {"default": pretrained(4), "lstm": quick(4), "mean": rc.Mean(4), "seasonal naive": rc.SeasonalNaive(4)}


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return rc.load(Path(folder, "model"))


@cache
def fitted(name, loaded=False):
    if loaded:
        return reloaded(fitted(name))
    return MODELS[name].clone().fit(rc.Panel(ROWS, **SHOP_ROLES).until(DAYS[FITTED - 1]))


def assert_same(found, expected):
    assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_only_the_new_rows_give_the_forecast_of_the_whole_history(name, loaded):
    model, new, expected = fitted(name, loaded), ROWS[ROWS.ds >= DAYS[FITTED]], fitted(name).predict(ROWS)
    assert_same(model.predict(new), expected)
    assert_same(model.stream(new).predict(), expected)
    assert_same(model.predict(), fitted(name).predict())
    assert model.stream().series == ["a", "b", "c"]


@pytest.mark.parametrize("loaded", [False, True])
def test_totals_paths_and_reasons_take_the_new_rows_too(loaded):
    model, new = fitted("seasonal naive", loaded), ROWS[ROWS.ds >= DAYS[FITTED - 3]]
    for ask in ("totals", "sample", "explain"):
        assert_same(getattr(model, ask)(new), getattr(fitted("seasonal naive"), ask)(ROWS))


@settings(max_examples=15)
@given(first=st.integers(200, FITTED), count=st.integers(1, 40), loaded=st.booleans())
def test_overlapping_rows_correct_the_history_and_end_it(first, count, loaded):
    rows = ROWS[(ROWS.unique_id == "b") & (ROWS.ds < DAYS[min(first + count, STEPS)])]
    rows = rows.assign(y=rows.y + 7.0 * (rows.ds >= DAYS[first]))
    found = fitted("mean", loaded).predict(rows[rows.ds >= DAYS[first]])
    np.testing.assert_allclose(found.forecast, rows.y.mean())
    assert (found.time.min(), set(found.series)) == (rows.ds.max() + pd.Timedelta(days=1), {"b"})


def test_steps_that_were_never_sent_are_missing_and_named():
    with pytest.warns(rc.DataWarning, match="values of the 25 steps between are missing"):
        found = fitted("mean").predict(ROWS[ROWS.ds >= DAYS[FITTED + 25]])
    np.testing.assert_allclose(
        found.groupby("series").forecast.first(),
        ROWS[~ROWS.ds.isin(DAYS[FITTED : FITTED + 25])].groupby("unique_id").y.mean(),
    )


def test_other_series_and_rows_of_a_far_later_time_stand_alone():
    new = ROWS[(ROWS.unique_id == "b") & (ROWS.ds >= DAYS[FITTED])]
    for rows in (new.assign(unique_id="z"), new.assign(ds=new.ds + pd.Timedelta(days=5000))):
        np.testing.assert_allclose(fitted("mean").predict(rows).forecast, new.y.mean())


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("planned", [False, True])
def test_a_series_without_a_new_value_still_counts_in_a_total(loaded, planned):
    late = (ROWS.unique_id == "c") & (ROWS.ds >= DAYS[FITTED])
    whole = ROWS.assign(y=ROWS.y.mask(late | (ROWS.ds > DAYS[FITTED + 1])))
    new = whole[(whole.ds >= DAYS[FITTED]) & (planned | ~late)]
    assert_same(fitted("mean", loaded).totals(new, by=[]), fitted("mean").totals(whole, by=[]))


def test_a_hierarchy_with_new_labels_and_a_mapped_history(tmp_path):
    rows = catalogue().assign(promo=lambda rows: rows.promo.map({0: "none", 1: "sale"}))
    rows[rows.week < WEEKS[78]].to_parquet(tmp_path / "early.parquet")
    model = pretrained(4, hierarchy=[["store"], []]).fit(rc.Panel(tmp_path / "early.parquet", **ROLES))
    new = rows[rows.week >= WEEKS[78]].sort_values("promo", ascending=False)
    assert_same(reloaded(model).predict(new), model.predict(rows))
    mapped = rc.SeasonalNaive(4, 4).fit(rc.Panel(tmp_path / "early.parquet", **ROLES, mapped=True))
    assert_same(mapped.predict(new), mapped.predict(rows))


def test_summed_events_are_zero_for_a_series_that_has_none_among_the_new_rows():
    events = pd.DataFrame({"shop": ["a", "b", "c"] * 40, "day": DAYS[:40].repeat(3), "y": 2.0})
    events = events[(events.day < DAYS[30]) | (events.shop == "a") | ((events.shop == "b") & (events.day > DAYS[33]))]
    model = rc.Mean(2).fit(rc.Panel(events[events.day < DAYS[30]], "day", "y", "shop", freq="D", aggregate="sum"))
    found = model.predict(events[events.day >= DAYS[30]])
    np.testing.assert_allclose(found.forecast[::2], [2, 2 * 36 / 40, 2 * 30 / 40])


def test_further_training_keeps_the_history():
    model = fitted("mean").clone().fit(fitted("mean").data_).train_further(ROWS[ROWS.ds >= DAYS[FITTED]])
    assert_same(model.predict(), fitted("mean").predict(ROWS))


def test_a_file_does_not_grow_with_the_history(tmp_path):
    sizes = []
    for steps in (2000, 8000):
        rc.SeasonalNaive(4).fit(rc.Panel(shop(steps), **SHOP_ROLES)).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 1.01 * sizes[0]


def test_a_file_without_rows_says_that_it_has_none_to_join(tmp_path):
    fitted("mean").save(tmp_path / "model", recent=False)
    with pytest.warns(rc.DataWarning, match="keeps no rows to join the data to"):
        rc.load(tmp_path / "model").predict(ROWS[ROWS.ds >= DAYS[FITTED]])


def test_a_file_of_the_last_release_goes_on_from_its_state():
    case, model = stored_defaults.CASES["mean"](), rc.load(stored_models.FOLDER / "2" / "defaults" / "mean.recurra")
    data = case.panel()
    assert_same(model.predict(data.since(data.axis.label(model.end_ + data.axis.step))), model.predict(data))
    with pytest.warns(rc.DataWarning, match="earlier release and holds no rows"):
        model.predict(data.since(data.axis.label(model.end_)))
