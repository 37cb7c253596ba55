"""Several id columns, known-ahead values from a second table, and series that have no history yet."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.io import pieces

DAYS = pd.date_range("2024-01-01", periods=13)
ROLES = {"time": "day", "target": "units", "id": ["store", "sku"], "future": ["price", "deal"], "static": "brand"}
WHOLE = pd.MultiIndex.from_product([[1, 2, 10], ["007", "a/b"], DAYS], names=["store", "sku", "day"]).to_frame(False)
WHOLE = WHOLE.assign(
    units=np.where(WHOLE.day <= DAYS[9], np.arange(len(WHOLE)), np.nan),
    price=WHOLE.store + WHOLE.day.dt.day / 100,
    deal=np.where(WHOLE.day == DAYS[11], "sale", "none"),
    brand=WHOLE.sku.str[0] + "x",
)
HISTORY, AHEAD = WHOLE.dropna(), WHOLE[WHOLE.units.isna()].drop(columns="units")


@pytest.fixture(params=["frame", "mapped"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 25)

    def read(table):
        if request.param == "frame":
            return rc.Panel(table, **ROLES)
        table.sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet", index=False)
        return rc.Panel(tmp_path / "a.parquet", **ROLES, mapped=True)

    return read


def assert_holds(data, expected):
    found = data.to_frame()[list(expected)].astype({"deal": str, "brand": str}).sort_values(["store", "sku", "day"])
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False)


def test_several_id_columns_come_back_as_they_were(read):
    data = read(WHOLE)
    assert (len(data), data.ids[0], data.id_table().store.dtype) == (6, "1/007", np.int64)
    assert_holds(data, WHOLE)
    table = data.schema.with_id_columns(pd.DataFrame({"series": data.ids[[1, 1]], "forecast": 0}))
    assert list(table.iloc[1].items()) == [("series", r"1/a\/b"), ("store", 1), ("sku", "a/b"), ("forecast", 0)]


@given(ids=st.lists(st.tuples(*[st.text("a/\\0", min_size=1, max_size=3)] * 2), min_size=1, max_size=6, unique=True))
def test_no_two_combinations_share_a_name(ids):
    table = pd.DataFrame([(*each, t, 1.0) for each in ids for t in (1, 2)], columns=["a", "b", "ds", "y"])
    assert sorted(rc.Panel(table, id=["a", "b"]).id_table().itertuples(index=False, name=None)) == sorted(ids)


def test_an_id_column_may_be_static_and_must_be_filled():
    data = rc.Panel(HISTORY, **ROLES | {"static": ["store", "brand"]})
    assert (list(data.grid.values["store"][:3]), list(data.to_frame())[:3]) == ([1, 1, 10], ["series", "store", "sku"])
    with pytest.raises(rc.InputError, match="column 'sku', row 0: the series is not named"):
        rc.Panel(HISTORY.replace({"007": None}), **ROLES)


def test_the_command_line_takes_several_ids(run):
    HISTORY.to_csv("a.csv", index=False)
    result = run("forecast a.csv --time day --target units --id store --id sku --horizon 1 --model naive")
    assert (result.code, "Read 6 series" in result.err) == (0, True)


def test_a_second_table_joins_on_the_id_columns_that_it_has(read, tmp_path):
    data = read(HISTORY)
    assert_holds(data.with_future(AHEAD), WHOLE)
    AHEAD[["store", "day", "price"]].rename(columns=str.upper).to_csv(tmp_path / "prices.csv", index=False)
    deals = WHOLE[["day", "deal"]].rename(columns={"day": "date"}).drop_duplicates()
    assert_holds(data.with_future(tmp_path / "prices.csv").with_future(deals), WHOLE)
    assert_holds(data.with_future(AHEAD, steps=2), WHOLE[WHOLE.day <= DAYS[11]])
    assert_holds(data, HISTORY)


def test_a_second_table_replaces_values_ahead_and_leaves_the_history(read):
    plan = WHOLE[(WHOLE.store == 2) & (WHOLE.day < DAYS[12])].assign(price=0.5)
    changed = (WHOLE.store == 2) & WHOLE.day.between(DAYS[10], DAYS[11])
    assert_holds(read(WHOLE).with_future(plan), WHOLE.assign(price=WHOLE.price.mask(changed, 0.5)))


def test_a_calendar_may_have_closed_days_and_no_zone():
    history = pd.DataFrame({"ds": pd.bdate_range("2024", periods=20, tz="Asia/Tokyo"), "y": 1.0, "p": 0.0})
    plan = pd.DataFrame({"ds": pd.date_range("2024-01-27", periods=4), "p": [1, 2, 3, 4]})
    assert list(rc.Panel(history, future="p").with_future(plan).to_frame().p[-3:]) == [0, 3, 4]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (AHEAD[["day", "store"]], "none of the future columns 'price', 'deal'"),
        (AHEAD[["day", "price"]], "also in row .* with another 'price'"),
        (AHEAD[["day", "store", "price"]].assign(store=AHEAD.store + 100), "None of the series"),
        (AHEAD.assign(price="cheap"), "future values, column 'price', row 0: 'cheap' is not a number"),
        (AHEAD.assign(day=3), "not like the earlier times"),
    ],
)
def test_bad_second_tables(plan, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Panel(HISTORY, **ROLES).with_future(plan)


def test_series_without_history_are_kept_aside(read):
    new = WHOLE[(WHOLE.store == 1) & (WHOLE.sku == "007")].assign(sku="new", units=np.nan, brand="novel")
    lost = new[:3].assign(sku="lost", brand=None)
    data = read(pd.concat([WHOLE, new, lost]))
    assert "Left out 1 series with no values: '1/lost'." in data.notes
    assert data.until(DAYS[5]).upcoming is None
    for each in (data, read(HISTORY).with_future(pd.concat([AHEAD, new[10:].drop(columns="units")]))):
        assert_holds(each, WHOLE)
        assert list(each.upcoming.lengths) == [0]
        assert_holds(each.upcoming, new[10:])
    assert read(HISTORY).with_future(pd.concat([AHEAD, new[10:]]).drop(columns="brand")).upcoming is None


def test_the_repr_shows_the_roles_and_escapes_text():
    data = rc.Panel(WHOLE.replace({"007": "<b>"}), **ROLES)
    assert repr(data).splitlines()[:3] == [
        "Panel(6 series of 'units', every day from 2024-01-01 to 2024-01-10)",
        "  time:     'day'",
        "  id:       'store', 'sku'",
    ]
    assert "1/&lt;b&gt;" in data._repr_html_()
    assert "1/<b>" not in data._repr_html_()
