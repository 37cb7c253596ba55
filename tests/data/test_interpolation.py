"""Short gaps in known-ahead numbers, and coarser feeds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc

HOURS = pd.date_range("2024", periods=96, freq="h")
WEATHER = pd.DataFrame({"ds": HOURS, "y": np.where(np.arange(96) < 72, 1.0, np.nan), "heat": np.sin(np.arange(96) / 9)})


def heat(panel):
    return panel.grid.values["heat"]


@given(first=st.integers(1, 85), length=st.integers(1, 9))
def test_a_short_gap_is_filled_as_pandas_would_and_a_long_one_is_not(first, length):
    table = WEATHER.assign(heat=WEATHER.heat.mask(WEATHER.index.isin(range(first, first + length))))
    data = rc.Panel(table, future="heat")
    np.testing.assert_allclose(heat(data), table.heat.interpolate() if length <= 3 else table.heat)
    assert any(note.startswith(f"Interpolated {length} value") for note in data.notes) == (length <= 3)


@pytest.mark.parametrize("every", [3, 6])
def test_a_coarser_feed_in_the_rows_or_in_a_plan(every):
    coarse = WEATHER.heat.where(WEATHER.index % every == 0)
    np.testing.assert_allclose(heat(rc.Panel(WEATHER.assign(heat=coarse), future="heat")), coarse.interpolate())
    history, plan = rc.Panel(WEATHER[:72], future="heat"), WEATHER.loc[72::every, ["ds", "heat"]]
    for steps in (11, 24):
        with pytest.warns(rc.DataWarning, match="Interpolated .* of 'heat'"):
            joined = history.with_future(plan, steps)
        np.testing.assert_allclose(heat(joined)[72:][:steps], coarse.interpolate()[72:][:steps])


def test_flags_and_the_ends_of_series_are_left_alone():
    table = pd.concat([WEATHER.assign(unique_id=name) for name in "ab"], ignore_index=True).assign(sale=1.0)
    table.loc[[95, 96], "heat"] = table.loc[80, "sale"] = np.nan
    data = rc.Panel(table, future=["heat", "sale"])
    assert (np.isnan(heat(data)).sum(), np.isnan(data.grid.values["sale"]).sum()) == (2, 1)


def test_a_plan_that_changes_a_few_values_leaves_those_between():
    joined = rc.Panel(WEATHER, future="heat").with_future(pd.DataFrame({"ds": HOURS[[74, 76]], "heat": 9.0}))
    assert heat(joined)[74:77].tolist() == [9, WEATHER.heat[75], 9]
