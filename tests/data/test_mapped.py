"""A mapped panel, prepared a few rows at a time, equals the one in memory."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from samples import SHOP_ROLES, quick, shop

import recurra as rc
from recurra.data import mapped
from recurra.forecasting.planning import scope
from recurra.io import pieces

ROWS = pd.concat(
    shop(60, ahead=3, seed=i).assign(unique_id=lambda rows, i=i: f"00{i}" + rows.unique_id) for i in range(3)
)
ROWS = pd.concat([ROWS[ROWS.ds != "2020-01-20"], ROWS[:5], ROWS[:63].assign(unique_id="empty", y=np.nan)]).sample(
    frac=1, random_state=0
)
ROWS.loc[ROWS.unique_id == "002c", "kind"] = "a late label"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 130)
    monkeypatch.setattr(mapped, "_SAMPLE_ROWS", 250)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def write(form, folder):
    path = folder / {"parquet": "a.parquet", "folder": "a", "csv": "a.csv.gz", "export": "a.csv"}[form]
    if form == "export":
        text = ROWS.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
        path.write_text(f"Sales\n\n{text};Total;1\n", "utf-16")
    elif form == "csv":
        ROWS.to_csv(path, index=False)
    else:
        ROWS.to_parquet(path, index=False, partition_cols=["unique_id"] if form == "folder" else None)
    return path


def assert_same(found, expected):
    pd.testing.assert_frame_equal(*(each.to_frame().astype({"promo": str, "kind": str}) for each in (found, expected)))


@pytest.mark.parametrize("form", ["parquet", "folder", "csv", "export"])
def test_it_equals_the_panel_in_memory(form, tmp_path):
    found, expected = rc.Panel(write(form, tmp_path), **SHOP_ROLES, mapped=True), rc.Panel(ROWS, **SHOP_ROLES)
    assert found.mapped
    assert len(list(found.blocks())) > 3
    assert_same(found, expected)
    assert_same(found.since("2020-01-20").until("2020-02"), expected.since("2020-01-20").until("2020-02"))
    assert {
        "Dropped 5 repeated rows.",
        "9 steps without a row, the first after 2020-01-19, are missing values.",
    } <= set(found.notes)


def test_large_files_are_mapped_unasked(tmp_path, monkeypatch):
    assert not rc.Panel(path := write("parquet", tmp_path)).mapped
    monkeypatch.setattr(pieces, "_MOST_ROWS_IN_MEMORY", 100)
    assert rc.Panel(path).mapped


def test_an_error_names_the_row_of_the_whole_file(tmp_path):
    rows = ROWS.reset_index(drop=True).astype({"y": object})
    rows.loc[500, "y"] = "lots"
    rows.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(rc.InputError, match="column 'y', row 502: 'lots'"):
        rc.Panel(tmp_path / "a.csv", mapped=True)


@pytest.mark.filterwarnings("ignore::recurra.FallbackWarning", "ignore::recurra.DataWarning")
def test_fit_predict_and_backtest_work_through_it(tmp_path, monkeypatch):
    monkeypatch.setattr(scope, "_STEPS_AT_ONCE", 130)
    data, whole = rc.Panel(write("parquet", tmp_path), **SHOP_ROLES, mapped=True), rc.Panel(ROWS, **SHOP_ROLES)
    model = quick(3, steps=250).fit(data)
    assert len(list(model.predict_batches())) > 3
    pd.testing.assert_frame_equal(model.predict(), model.predict(whole), atol=1e-4)
    with_history = model.predict().query("series != 'empty'")
    pd.testing.assert_frame_equal(model.stream().predict(), with_history, atol=1e-4)
    models = {"naive": rc.SeasonalNaive(3), "sarima": rc.Sarima(3, (1, 0, 0), jobs=1)}
    rows = rc.backtest(models, whole, every=6, refit=True)
    pd.testing.assert_frame_equal(rc.backtest(models, data, every=6, refit=True), rows)
    pd.testing.assert_frame_equal(rc.score(rc.backtest_batches(models, data, every=6, refit=True)), rc.score(rows))
    scores = rc.score(rc.backtest_batches({"net": model, "naive": rc.SeasonalNaive(3)}, data)).mae
    assert scores[0] < 0.6 * scores[1]
