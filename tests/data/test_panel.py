import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from samples import SHOP_ROLES, frame, shop

import recurra as rc


def test_rows_in_any_order_come_back_sorted():
    rows = shop(30, ahead=2)
    back = rc.Panel(rows.sample(frac=1, random_state=0), **SHOP_ROLES).to_frame()
    pd.testing.assert_frame_equal(back.astype({"promo": str, "kind": str}), rows[back.columns], check_dtype=False)


def test_until_is_inclusive_and_keeps_later_future_values():
    data = rc.Panel(shop(30), **SHOP_ROLES)
    cut = data.until("2020-01-10").to_frame()
    later = cut[cut.ds > "2020-01-10"]
    assert list(data.until("2020-01-10").lengths) == [10] * 3
    assert later[["y", "visits"]].isna().all(axis=None)
    assert len(later) == 60
    assert later.promo.notna().all()
    assert list(data.since("2020-01-28").lengths) == [3] * 3
    assert list(data.lengths) == [30] * 3


def test_a_day_or_a_month_as_a_bound_takes_in_all_of_it():
    data = rc.Panel(pd.DataFrame({"ds": pd.date_range("2020", periods=2000, freq="h", tz="Asia/Tokyo"), "y": 1.0}))
    assert [data.until(bound).lengths[0] for bound in ("2020-01-02", "2020-01", "2020-01-02 00:00")] == [
        48,
        31 * 24,
        25,
    ]
    with pytest.raises(rc.InputError, match="no values up to 2019"):
        data.until("2019")
    with pytest.raises(rc.InputError, match="'soon' is not a time"):
        data.since("soon")


def test_the_kind_of_frame_that_goes_in_comes_out():
    rows = shop(30)
    ours = rc.Naive(2).fit(pl.from_pandas(rows)).predict()
    assert isinstance(ours, pl.DataFrame)
    pd.testing.assert_frame_equal(ours.to_pandas(), rc.Naive(2).fit(rows).predict(), check_dtype=False)
    assert isinstance(rc.score(rc.backtest(rc.Naive(2), pl.from_pandas(rows))), pl.DataFrame)


def test_the_users_frame_is_not_changed_or_kept():
    rows = frame([1, 2, -200, 4])
    data = rc.Panel(rows, missing=-200)
    assert rows.y[2] == -200
    rows.loc[0, "y"] = 9
    np.testing.assert_array_equal(data.y[:, 0], [1, 2, np.nan, 4])


def test_roles_are_inferred_where_one_column_fits():
    rows = pd.DataFrame({"Day": pd.date_range("2020", periods=5), "note": list("abcde"), "Units Sold": [3, 1, 4, 1, 5]})
    assert rc.Panel(rows).roles == rc.Panel(rows, time="day", target="units_sold").roles
    assert rc.Panel(rows.set_index("Day")["Units Sold"]).roles == rc.Panel(rows).roles


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "visit"}, "no column 'visit'.*Did you mean 'visits'"),
        ({"past": "y", "target": "y"}, "two roles"),
        ({"static": "promo"}, "static value changes within series 'a'"),
        ({"target": "promo"}, "column 'promo', row 4: 'sale' is not a number"),
        ({"holidays": "Narnia"}, "No holidays are known"),
        ({"freq": "fortnightly"}, "freq 'fortnightly'"),
        ({"freq": "W"}, "off the grid of every week"),
        ({"aggregate": "sum"}, "needs the frequency"),
    ],
)
def test_bad_roles(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Panel(shop(30), **options)


def test_the_error_lists_the_candidates():
    rows = shop(30).rename(columns={"y": "sales", "ds": "day", "unique_id": "shop"})
    with pytest.raises(rc.InputError, match="could be 'sales', 'visits', 'price'"):
        rc.Panel(rows)
    with pytest.raises(rc.InputError, match="could be 'day', 'shipped'"):
        rc.Panel(rows.assign(shipped=rows.day), target="sales")
    with pytest.raises(rc.InputError, match=r"--id.*'shop'"):
        rc.Panel(rows, target="sales")


def test_a_wide_table_equals_the_long_one():
    rows = shop(30)
    wide = rc.Panel(rows.pivot(index="ds", columns="unique_id", values="y"), wide=True)
    assert list(wide.ids) == ["a", "b", "c"]
    np.testing.assert_array_equal(wide.y, rc.Panel(rows).y)


def test_newer_data_is_read_as_the_fitted_data_was():
    rows = pd.DataFrame({"day": pd.bdate_range("2024", periods=30), "north": 1.0, "south": 2.0})
    model = rc.Naive(1).fit(rc.Panel(rows, wide=True, missing=-200))
    newer = model.predict(rows[-2:].assign(north=[5, -200]))
    assert list(zip(newer.forecast, newer.time.dt.day_name(), strict=True)) == [(5, "Friday"), (2, "Monday")]


def test_windows_are_the_slices_that_they_should_be():
    rows = pd.concat(
        [
            frame(np.arange(10), "a", kind=list("xyxxyxxyxx")),
            frame([20, 21, 22, np.nan, 24, 25, 26, 27, 28], "b", kind="x"),
        ]
    )
    windows = rc.Windows(rc.Panel(rows, future="kind"), window=3, horizon=2)
    assert windows.columns == ["y", "kind+1=x", "kind+1=y", "kind+2=x", "kind+2=y"]
    assert [x[0, 0].item() for x, _ in windows] == [0, 1, 2, 3, 4, 5, 24]
    x, y = windows[1]
    assert (x.tolist(), y.tolist()) == ([[1, 1, 0, 1, 0], [2, 1, 0, 0, 1], [3, 0, 1, 1, 0]], [[4], [5]])
    x, y = next(iter(torch.utils.data.DataLoader(rc.Windows(rows, 3, 2, every_step=True, stride=2), batch_size=4)))
    assert x[:, 0, 0].tolist() == [0, 2, 4, 24]
    assert y[1, :, :, 0].tolist() == [[3, 4], [4, 5], [5, 6]]
