"""A plan is used as it was meant, or refused with the cause."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogues import pretrained
from pandas.testing import assert_frame_equal
from samples import shop

import recurra as rc

ROWS = shop(120, ahead=7).drop(columns="visits").rename(columns={"unique_id": "shop", "ds": "day"})
PLAN = ROWS[ROWS.y.isna()][["shop", "day", "promo", "price"]].assign(promo="sale")
ONE = PLAN[PLAN.shop == "a"]


@cache
def fitted():
    return pretrained(7).fit(rc.Panel(ROWS, "day", "y", "shop", future=["promo", "price"], static="kind"))


@pytest.mark.parametrize("days", [-365, -7, 7, 365])
def test_a_plan_that_misses_the_horizon_is_refused(days):
    with pytest.raises(rc.InputError, match=r"No value in the future values lies within the horizon.*rows run from"):
        fitted().predict(future=PLAN.assign(day=PLAN.day + pd.Timedelta(days=days)))


@pytest.mark.parametrize(
    ("plan", "ignored", "absent"),
    [
        (PLAN.rename(columns={"promo": "pormo"}), "pormo", "promo"),
        (PLAN.rename(columns={"price": "unit price in euros"}), "unit price in euros", "price"),
        (PLAN.rename(columns={"shop": "outlet"}), "outlet", "shop"),
        (ONE.rename(columns={"shop": "outlet"}), "outlet", "shop"),
        (ONE.drop(columns="shop").assign(store_id=17), "store_id", "shop"),
        (ONE.drop(columns="shop").assign(kind="x"), "kind", "shop"),
    ],
)
def test_a_column_under_another_name_is_refused(plan, ignored, absent):
    with pytest.raises(rc.InputError, match=f"column '{ignored}' would be ignored, and the .* column '{absent}'"):
        fitted().predict(future=plan)


def test_what_else_a_plan_holds_is_named_only_if_something_is_absent():
    assert_frame_equal(fitted().predict(future=PLAN.assign(comment="ok")), fitted().predict(future=PLAN))
    with pytest.warns(rc.DataWarning, match="Ignored 'discount' in the future values, which has no column 'promo'"):
        fitted().predict(future=PLAN.rename(columns={"promo": "discount"}))


def test_series_that_only_the_plan_has_are_named():
    with pytest.warns(rc.DataWarning, match="Ignored the series in the future values that the data lacks: 'B'"):
        found = fitted().predict(future=PLAN.replace({"shop": {"b": "B"}}))
    np.testing.assert_allclose(*(each.query("series == 'b'").forecast for each in (found, fitted().predict())))


def test_a_fit_on_a_frame_names_the_columns_that_it_leaves_out():
    assert any(note.startswith("Left out the columns 'promo'") for note in rc.Naive(7).fit(shop(30, ahead=7)).notes_)


def test_dates_of_events_that_the_fit_did_not_have_are_named():
    rows, events = shop(30), pd.DataFrame({"name": "fair", "start": ["2020-01-10", "2020-02-02"]})
    model = rc.Naive(7).fit(rc.Panel(rows, events=events[:1]))
    with pytest.warns(rc.DataWarning, match="not seen some dates of the events 'fair'"):
        model.predict(rc.Panel(rows, events=events))
