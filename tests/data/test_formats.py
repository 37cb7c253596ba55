"""Parquet folders, workbooks, Arrow types and Monash files, read as their own specifications say."""

from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from samples import frame

import recurra as rc
from recurra.io import pieces

ROWS = frame([1, 2, 3]).drop(columns="unique_id")


def partitioned(folder, *values):
    for value in values:
        (folder / f"unique_id={value}").mkdir()
        ROWS.to_parquet(folder / f"unique_id={value}" / "000000_0", index=False)
    (folder / "_SUCCESS").touch()
    (folder / "README").write_text("Sales by shop")
    return folder


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(("written", "ids"), [([10, 2], [2, 10]), (["007", 7], ["007", "7"]), (["a%2Fb"], ["a/b"])])
def test_partitions_come_back_as_they_were_written(written, ids, mapped, tmp_path):
    assert list(rc.Panel(partitioned(tmp_path, *written), mapped=mapped).ids) == ids


def test_partitions_keep_the_types_that_pandas_recorded(tmp_path):
    pd.concat([frame([1, 2], "1"), frame([1, 2], "2")]).to_parquet(tmp_path, partition_cols=["unique_id"])
    assert list(rc.Panel(tmp_path).ids) == ["1", "2"]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_null_partition_is_not_a_name(mapped, tmp_path):
    with pytest.raises(rc.InputError, match="the series is not named"):
        rc.Panel(partitioned(tmp_path, 1, "__HIVE_DEFAULT_PARTITION__"), mapped=mapped)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("given", ["table", "table/unique_id=1", "."])
def test_a_delta_table_is_refused(given, mapped, tmp_path):
    (tmp_path / "table" / "_delta_log").mkdir(parents=True)
    partitioned(tmp_path / "table", 1)
    with pytest.raises(rc.InputError, match="table is a Delta table"):
        rc.Panel(tmp_path / given, mapped=mapped)


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
@pytest.mark.parametrize(("broken", "count"), [(["y"], 30), (["kind"], 30), (["ds", "y", "kind"], 5)])
def test_a_spreadsheets_errors_are_errors(name, broken, count, tmp_path):
    table = pd.DataFrame({"ds": range(40), "y": [1, "#N/A", *range(38)], "kind": "a"}, dtype=object)
    table.loc[40 - count :, broken] = "#REF!"
    (partial(table.to_excel, engine="openpyxl") if name == "a.xlsx" else table.to_csv)(
        path := tmp_path / name, index=False
    )
    assert name == "a.csv" or openpyxl.load_workbook(path).active["B3"].data_type == "e"
    with pytest.raises(rc.InputError, match=f"row {42 - count}: '#REF!'"):
        rc.Panel(path, future="kind")
    if "ds" not in broken:
        assert np.isnan(rc.Panel(path, future="kind", missing="#REF!").y[1, 0])


def test_any_space_in_an_id_is_a_space():
    ids = ["Old Town", "Old\u00a0Town", "Old\tTown", "Old\r\nTown", "\u200bOld \u202fTown\u00a0"]
    assert list(rc.Panel(frame(range(5), ids)).ids) == ["Old Town"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_first_accent_late_in_a_large_file(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_BYTES_AT_ONCE", 200)
    table = pd.concat([frame(range(100), "Nord"), frame(range(9), "Süd")])
    table.to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert list(rc.Panel(tmp_path / "a.csv", mapped=True).ids) == ["Nord", "Süd"]


@pytest.mark.parametrize(
    "kind", ["category", *map(pd.ArrowDtype, [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])]
)
def test_text_dates_in_any_type_of_column(kind):
    days = pd.date_range("2024-01-10", periods=9)
    table = pd.DataFrame({"when": days.strftime("%d/%m/%Y"), "sales": np.arange(9.0) ** 2}).astype({"when": kind})
    assert list(rc.Panel(table).to_frame().when) == list(days)
    for times in (days.astype("category"), pd.array(days.date, pd.ArrowDtype(pa.date32()))):
        assert list(rc.Panel(table.assign(when=times)).to_frame().when) == list(days)
    assert table.when.dtype == kind


@pytest.mark.parametrize(("frequency", "seasons"), [("monthly", (12,)), ("hourly", (24, 168)), ("yearly", ())])
def test_a_monash_file_keeps_its_frequency_without_start_dates(frequency, seasons, tmp_path):
    values = ",".join(map(str, np.tile([1, 5, 9, 2, 7], 20)))
    (tmp_path / "a.tsf").write_text(f"@attribute series_name string\n@frequency {frequency}\n@data\nT1:{values}\n")
    data = rc.Panel(tmp_path / "a.tsf")
    assert (data.axis.seasons, data.season) == (seasons, (*seasons, 1)[0])


@pytest.mark.parametrize("mapped", [False, True])
def test_text_in_another_encoding_is_refused_until_that_is_named(mapped, tmp_path):
    shops = ["大阪、北", "東京、北"]
    pd.concat(frame(range(9), shop) for shop in shops).to_csv(tmp_path / "a.csv", index=False, encoding="shift_jis")
    with pytest.raises(rc.InputError, match="--encoding"):
        rc.Panel(tmp_path / "a.csv", mapped=mapped)
    assert list(rc.Panel(tmp_path / "a.csv", mapped=mapped, encoding="Shift-JIS").ids) == shops
    with pytest.raises(rc.InputError, match="is not text in utf-8"):
        rc.Panel(tmp_path / "a.csv", mapped=mapped, encoding="utf-8")
    with pytest.raises(rc.InputError, match="no encoding 'klingon'"):
        rc.Panel(tmp_path / "a.csv", mapped=mapped, encoding="klingon")


def test_a_hidden_sheet_is_read_only_if_it_is_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        frame(range(9), "shown").to_excel(book, sheet_name="Sales", index=False)
        frame(range(9), "hidden").to_excel(book, sheet_name="Cache", index=False)
        book.sheets["Cache"].hide()
    assert list(rc.Panel(tmp_path / "a.xlsx").ids) == ["shown"]
    assert list(rc.Panel(tmp_path / "a.xlsx", sheet="Cache").ids) == ["hidden"]


@pytest.mark.parametrize("id", [7, 2**100])
def test_the_widest_integers_of_polars(id):
    import polars as pl

    columns = {"unique_id": [id] * 3, "ds": [1, 2, 3], "y": [4, 5, 6]}
    data = rc.Panel(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int128)))
    assert (int(data.ids[0]), data.y.ravel().tolist()) == (id, [4, 5, 6])
