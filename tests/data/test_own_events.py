"""The user's own events, and several holiday calendars."""

import numpy as np
import pandas as pd
import pytest

import recurra as rc
from recurra.data.event_table import Event
from recurra.data.traits import follows_calendars, has_events

SHOPS = pd.DataFrame({"shop": ["a", "b", "c"], "country": ["US", "CA, US", "DE"]})
SALES = SHOPS.merge(pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "y": 1.0}), how="cross")


def panel(data=SALES, **options):
    return rc.Panel(data, time="day", target="y", id="shop", **options)


def clock(time):
    return pd.Timestamp(time).as_unit("us").asm8.view("i8")


def test_an_event_lasts_through_its_last_day_and_concerns_the_series_that_it_names():
    events = pd.DataFrame(
        {
            "Name": ["fair", "refit"],
            "Start": ["2024-01-05", "2024-03-01"],
            "End": ["2024-01-07", None],
            "shop": [None, "b"],
        }
    )
    data = panel(events=events)
    assert data.schema.events == (
        Event("fair", clock("2024-01-05"), clock("2024-01-08")),
        Event("refit", clock("2024-03-01"), clock("2024-03-02"), (("shop", "b"),)),
    )
    assert has_events(data.schema, data.grid, data.schema.events).tolist() == [[1, 0], [1, 1], [1, 0]]


def test_events_may_name_a_static_column_and_are_put_on_the_clock_of_the_data():
    events = pd.DataFrame({"name": ["match"], "start": ["2024-01-05T18:00Z"], "country": ["de"], "remark": ["home"]})
    data = panel(events=events, static="country", timezone="Europe/Berlin")
    assert data.schema.events[0].start == clock("2024-01-05 19:00")
    assert has_events(data.schema, data.grid, data.schema.events).ravel().tolist() == [0, 0, 1]
    assert "Did not use the columns 'remark' of the events." in data.notes


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"store": "b"}, "column 'store' has no meaning. Did you mean 'shop'"),
        ({"ends": "2024-01-09"}, "Did you mean 'end'"),
        ({"end": "2024-01-01"}, "row 0: the event ends before it starts"),
        ({"shop": "z"}, "None of the events concerns a series"),
        ({"name": ""}, "the event has no name"),
        ({"start": 5}, "the data's times are dates"),
    ],
)
def test_events_that_would_be_misread_are_refused(columns, message):
    with pytest.raises(rc.InputError, match=message):
        panel(events=pd.DataFrame([{"name": "fair", "start": "2024-01-05"} | columns]))


def test_each_series_may_have_calendars_of_its_own():
    data = panel(holidays="country")
    assert data.calendars == ("US", "CA", "DE")
    assert follows_calendars(data.schema, data.grid, data.calendars).tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    both = panel(holidays=["US", "CA"])
    assert both.calendars == ("US", "CA")
    assert follows_calendars(both.schema, both.grid, both.calendars).all()
    with pytest.raises(rc.InputError, match="No holidays are known for 'XX'"):
        panel(SALES.assign(country="XX"), holidays="country")


def test_a_country_is_not_taken_for_a_column_of_its_name():
    wide = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=9), "US": np.arange(9.0), "CA": 1.0})
    assert rc.Panel(wide, wide=True, holidays="US").calendars == ("US",)


def test_events_and_calendars_are_saved_with_the_model(run, tmp_path):
    SALES.to_csv("sales.csv", index=False)
    (tmp_path / "events.csv").write_text("name,start,shop\nfair,2024-01-05,a\n")
    options = "--id shop --holidays country --events events.csv --horizon 2 --model naive --save m"
    assert run(f"forecast sales.csv {options}").code == 0
    schema = rc.load("m").schema_
    assert schema.events == (Event("fair", clock("2024-01-05"), clock("2024-01-06"), (("shop", "a"),)),)
    assert schema.holiday_column == "country"
