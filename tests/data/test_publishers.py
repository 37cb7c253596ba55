"""Tables as public bodies and common tools export them give the result of the clean long table."""

import json

import numpy as np
import pandas as pd
import pytest

import recurra as rc
from recurra.io import pieces

NAMES = ["Chad", "Peru"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content)
        else:
            (content.to_excel if name.endswith("xlsx") else content.to_csv)(path, index=False)
        return rc.Panel(path, **options)

    return read


def assert_series(data, times, values, ids=None):
    found = data.to_frame()
    assert list(found[data.roles.time]) == list(times) * len(data)
    np.testing.assert_array_equal(found[data.roles.targets[0]], np.ravel(values))
    assert ids is None or list(data.ids) == ids


MONTHS, YEARS = pd.date_range("2019-10", periods=5, freq="MS"), range(2016, 2021)
HEADERS = {
    "years": (YEARS, list(YEARS)),
    "databank": (YEARS, [f"{year} [YR{year}]" for year in YEARS]),
    "prefixed": (YEARS, [f"Y{year}" for year in YEARS]),
    "school years": (YEARS, [f"{year}/{year - 1999}" for year in YEARS]),
    "steps": (range(1, 6), [f"d_{i}" for i in range(1, 6)]),
    "dates": (MONTHS, list(MONTHS)),
    "short months": (MONTHS, list(MONTHS.strftime("%b-%y"))),
    "year and month": (MONTHS, list(MONTHS.strftime("%Y-%m"))),
    "eurostat months": (MONTHS, list(MONTHS.strftime("%YM%m"))),
    "compact": (MONTHS, list(MONTHS.strftime("%Y%m"))),
    "quarters": (pd.date_range("2019-10", periods=5, freq="QS"), ["Q4 2019", *(f"Q{q} 2020" for q in "1234")]),
    "us days": (pd.date_range("2020-01-29", periods=5), ["1/29/20", "1/30/20", "1/31/20", "2/1/20", "2/2/20"]),
}


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("form", HEADERS)
def test_times_as_headers(read, form, name):
    (times, labels), values = HEADERS[form], np.arange(10.5, 20).reshape(2, 5)
    table = pd.DataFrame(values, columns=labels)[labels[:: -1 if form == "years" else 1]].assign(Total=99)
    table.insert(0, "Country", NAMES)
    table.insert(1, "Unit", "people")
    table.loc[2, "Country"], table.loc[3, "Country"], table.loc[2, labels] = "Total", "Source: a survey", 1
    data = read(table, name)
    assert_series(data, times, values, NAMES)
    assert any("read as the times of one column" in note for note in data.notes)
    assert_series(rc.Panel.like(table[:2], data.schema), times, values, NAMES)


def test_several_id_columns_beside_the_years(read):
    text = "Report\n\nstore,sku,brand,2018,2019,2020\n1,a,x,1,2,3\n1,b,y,4,5,6\n2,a,x,7,8,9\n"
    assert read(text).roles.id_columns == ("store", "sku")
    assert list(read(text, id=["store", "sku"], static="brand").grid.labels["brand"]) == ["x", "y"]
    with pytest.raises(rc.InputError, match="column '2019', row 5: 'five' is not a number"):
        read(text.replace("5", "five"))


def test_blank_id_cells_and_headings(read):
    top = "State,Country,Lat,1/22/20,1/23/20,1/24/20\n"
    data = read(top + ",Chad,15.4,1,2,3\nOntario,Canada,51.2,4,5,6\n,Peru,-9.1,1,2,3\nYukon,Canada,64.2,7,8,9\n")
    assert list(data.ids) == ["(none)/Chad", "(none)/Peru", "Ontario/Canada", "Yukon/Canada"]
    pivot = "Shop,Kind,2018,2019,2020\n,,,,\nNorth,a,1,2,3\n,b,4,5,6\n,,,,\nSouth,a,1,2,3\n,b,7,8,9\n"
    assert list(read(pivot).ids) == ["North/a", "North/b", "South/a", "South/b"]


def test_a_blank_among_columns_that_are_lined_up(read):
    rows = [("year", *TWO_YEARS[:12].strftime("%b"), "win"), (2018, *[0.5] * 13), (2019, *[0.5] * 13)]
    text = "".join("".join(f"{cell:>6}" for cell in row) + "\n" for row in [*rows, (2020, 1.5, *[""] * 11, 9.5)])
    assert_series(read(text, "a.txt"), pd.date_range("2018", periods=25, freq="MS"), [0.5] * 24 + [1.5])


def test_names_like_years_beside_a_time_are_not_times(read):
    text = "date,2001,2002,2003\n2020-01-01,1,2,3\n2020-01-02,4,5,6\n"
    assert list(read(text, wide=True).ids) == ["2001", "2002", "2003"]
    with pytest.raises(rc.InputError, match="is to be forecast"):
        read(text)


def test_packed_ids_flags_and_marks(read):
    text = "unit,geo\\time\t2020 \t2019 \t2018 \t2017 \nPC,AT\t4.5 bu\t: c\t: \t1.5 (p)\nPC,BE\t4*\t..\t***\t1\n"
    data = read(text, "a.tsv")
    assert_series(data, range(2017, 2021), [1.5, np.nan, np.nan, 4.5, 1, np.nan, np.nan, 4], ["AT", "BE"])
    assert data.counts["flags in value"] == 3
    assert list(read("year,rate\n2019,1.5 p\n2020,2.5 e\n2021,3\n").y[:, 0]) == [1.5, 2.5, 3]
    for cell in ("2 bn", "2 cr", "2 k"):
        with pytest.raises(rc.InputError, match=f"'{cell}' is not a number"):
            read(f"ds,y\n1,1\n2,{cell}\n3,3\n")


def test_a_number_that_stands_for_a_missing_value(read):
    np.testing.assert_array_equal(read("ds,y\n1,315.7\n2,-99.99\n3,317\n").y[:, 0], [315.7, np.nan, 317])
    assert read("ds,y\n1,2500\n2,-999\n3,-400\n").y[1, 0] == -999
    assert read("ds,y\n1,99.99\n2,-99.99\n3,80\n").y[1, 0] == -99.99


TWO_YEARS = pd.date_range("2019", periods=24, freq="MS")


@pytest.mark.parametrize("form", ["%b", "%B", "%m", "M%m"])
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_row_for_each_year(read, form, name):
    table = pd.DataFrame(np.arange(24.0).reshape(2, 12), columns=TWO_YEARS[:12].strftime(form)).assign(Annual=5)
    table.insert(0, "Year", [2019, 2020])
    table.iloc[1, 11:] = np.nan
    assert form[-1] == "m" or len(read(table.iloc[:, ::-1], name).y) == 22
    assert_series(read(table, name), TWO_YEARS[:22], range(22))
    assert_series(read(pd.concat(table.assign(Site=n) for n in NAMES), name), TWO_YEARS[:22], [range(22)] * 2, NAMES)
    assert len(read(table, name, time="Year", target=table.columns[1]).y) == 2  # as asked


def test_quarters_across_months_down_and_years_that_start_in_april(read):
    assert_series(read("Year,Q1,Q2,Q3,Q4\n2019,0,1,2,3\n2020,4,5,6,7\n"), TWO_YEARS[::3], range(8))
    down = "Month,2019,2020,2021\n" + "".join(f"{t:%b},{i},{i + 12},\n" for i, t in enumerate(TWO_YEARS[:12]))
    assert_series(read(down + "Total,1,2,3\n"), TWO_YEARS, range(24))
    fiscal = "Year," + ",".join(TWO_YEARS[3:15].strftime("%b")) + "\n{}," + ",".join(map(str, range(12))) + "\n"
    assert_series(read(fiscal.format("2019/20")), TWO_YEARS[3:15], range(12))
    with pytest.raises(rc.InputError, match="could be either year"):
        read(fiscal.format("2019"))


HALVES = pd.date_range("2024-03-13", periods=97, freq="30min")
CLOCKS = {
    "starts": (0, HALVES[:48].strftime("%H:%M")),
    "ends at 24:00": (1, [*HALVES[1:48].strftime("%H:%M"), "24:00"]),
    "ends at 0:00": (1, [f"{t.hour}:{t:%M}" for t in HALVES[1:49]]),
    "ranges": (0, HALVES[:48].strftime("%H:%M") + "-" + HALVES[1:49].strftime("%H:%M")),
    "am and pm": (0, HALVES[:48].strftime("%I:%M %p")),
    "numbered": (0, [f"HH{i:02}" for i in range(1, 49)]),
    "plain numbers": (0, range(1, 49)),
    "cells of time": (0, HALVES[:48].time),
}


@pytest.mark.parametrize("form", CLOCKS)
def test_a_row_for_each_day(read, form):
    late, labels = CLOCKS[form]
    table = pd.DataFrame(np.arange(96).reshape(2, 48) / 8, columns=labels).assign(Total=1)
    table.insert(0, "Date", ["13/03/2024", "14/03/2024"])
    meters = pd.concat(table.assign(Meter=number) for number in (7001, 7002))
    data = read(meters[["Meter", *table]], "a.xlsx" if form == "cells of time" else "a.csv")
    assert_series(data, HALVES[late:][:96], [np.arange(96) / 8] * 2)
    assert data.roles.id == "Meter"


def test_a_meter_on_the_day_that_clocks_go_forward(read):
    table = pd.DataFrame(1.0, range(2), [f"{hour}:00" for hour in range(24)]).assign(day=["2024-03-30", "2024-03-31"])
    table.loc[1, "2:00"] = np.nan
    times = pd.date_range("2024-03-30", periods=47, freq="h", tz="Europe/Berlin")
    assert_series(read(table, timezone="Europe/Berlin"), times, [1] * 47)


BODY = "2024-01-01,1,5\n2024-01-02,2,6\n2024-01-03,3,7\n"
TOPS = {
    "one ticker": ("Price,Close,Open\nTicker,ABC,ABC\nDate,,\n", "Close"),
    "by ticker": ("Ticker,ABC,ABC\nPrice,Close,Open\nDate,,\n", "Close"),
    "units": ("when,Load,Heat\nday,MW,[°C]\n", "Load"),
    "comments": ('# Station 12, "north\n#\n# started 2020-01-01, 12:00, noon, x\ndate,flow,depth\n', "flow"),
    "a comment as the header": ("# made by a logger\n# date,flow,depth\n", "flow"),
    "widths": ("# USGS\ndatetime,flow,depth\n20d,14n,14n\n", "flow"),
    "metadata": (
        "Title,Prices,Wages\nCDID,D7BT,KAB9\nUnit,Index,GBP\nRelease date,25-03-2026,25-03-2026\nNotes,,\n",
        "Prices",
    ),
    "series ids": (",Prices,Wages\nUnit,Index,Index\nFrequency,Day,Day\nSeries ID,A1X,A2X\n", "Prices"),
    "a table of facts": ("latitude,longitude,elevation,zone\n52.5,13.4,38,GMT\n\ntime,rain,snow\n", "rain"),
    "a unit as a name": ("Name,A. Customer,Flat\nTimestamp,kWh,kW\n", "kWh"),
    "facts above": ("Site,Oslo\nLatitude,59.9\nElevation,23\n\ndate,rain,snow\n", "rain"),
}


@pytest.mark.parametrize("form", TOPS)
def test_what_stands_above_the_data(read, form):
    top, target = TOPS[form]
    assert_series(read(top + BODY, target=target), pd.date_range("2024", periods=3), [1, 2, 3])
    with pytest.raises(rc.InputError, match=f"row {top.count(chr(10)) + 2}: 'two'"):
        read(top + BODY.replace(",2,", ",two,"), target=target)


def test_names_that_span_columns(read):
    text = ",Sales,,Costs,\nDate,North,South,North,South\n2024-01-01,1,2,3,4\n2024-01-02,5,6,7,8\n"
    assert list(read(text, wide=True).ids) == ["Costs North", "Costs South", "Sales North", "Sales South"]


@pytest.mark.parametrize("form", ["frame", "csv", "mapped", "xlsx"])
def test_several_tickers(form, tmp_path, monkeypatch):
    columns = pd.MultiIndex.from_product([["Close", "Open"], ["ABC", "XYZ"]], names=["Price", "Ticker"])
    source = pd.DataFrame(np.arange(80.0).reshape(4, 20).T, pd.date_range("2024", periods=20, name="Date"), columns)
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 10)
    if form != "frame":
        (source.to_excel if form == "xlsx" else source.to_csv)(source := tmp_path / f"a.{form}")
    data = rc.Panel(source, target="Close", id="Ticker", mapped=form == "mapped")
    assert_series(data, pd.date_range("2024", periods=20), range(40), ["ABC", "XYZ"])


def test_comments_among_the_rows_and_ids_that_start_alike(read):
    assert list(read("unique_id,ds,y\n#1,1,5\n# a new sensor\n#1,2,6\n").ids) == ["#1"]
    data = read("# CO2\n#  monthly\n 1958  11  313.3\n 1958  12  314.7\n# moved 1959\n 1959   1  315.6\n", "a.txt")
    assert_series(data, pd.date_range("1958-11", periods=3, freq="MS"), [313.3, 314.7, 315.6])


@pytest.mark.parametrize(("freq", "values"), [(None, [5, 6, 7]), ("QS", [3, 4]), ("YS", [1, 2])])
def test_years_quarters_and_months_in_one_column(read, freq, values):
    cells = ["1988", "1989", "1988 Q1", "1988 Q2", "1988 JAN", "1988 FEB", "1988 MAR"]
    data = read("time,y\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(cells, 1)), freq=freq)
    assert_series(data, pd.date_range("1988", periods=len(values), freq=freq or "MS"), values)


@pytest.mark.parametrize("last", [160_000, 220_000, 400_000])
def test_steps_that_pass_through_2019_and_201900_are_no_years_and_months(read, last):
    steps = np.arange(0, last, 100)
    data = read(pd.DataFrame({"step": steps, "y": steps / 2}))
    np.testing.assert_array_equal(data.to_frame()[["step", "y"]], np.c_[steps, steps / 2])


HOURS, DAYS = pd.date_range("2022-03-24 22:00", periods=4, freq="h"), pd.date_range("2022-03-14", periods=4, freq="7D")
SECONDS = 1648159200 + 3600 * np.arange(4)


def ranges(times, form, mark):
    return times.strftime(form) + mark + times.shift(1).strftime(form)


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        *((SECONDS * 10**digits, HOURS.tz_localize("UTC")) for digits in (0, 3, 6, 9)),
        (SECONDS + 0.0, HOURS.tz_localize("UTC")),
        (DAYS.as_unit("ms").asi8, DAYS),
        (HOURS.strftime("%Y%m%d%H"), HOURS),
        (ranges(HOURS, "%d.%m.%Y %H:%M", " - "), HOURS),
        (ranges(HOURS, "%d/%m/%Y %H:%M:%S (CET)", " - "), HOURS),
        (HOURS.strftime("%Y-%m-%d %H:%M - ") + HOURS.shift(1).strftime("%H:%M"), HOURS),
        (ranges(HOURS, "%Y-%m-%dT%H:%MZ", "/"), HOURS.tz_localize("UTC")),
        (ranges(DAYS, "%Y-%m-%d", "/"), DAYS),
        (ranges(DAYS, "%Y-%m-%d", " to "), DAYS),
        (ranges(DAYS, "%d %b %Y", " \N{EN DASH} "), DAYS),
        (ranges(DAYS, "%d.%m.%Y", "-"), DAYS),
        (["2022-03-24 22:00", "2022-03-24 23:00", "2022-03-24 24:00", "2022-03-25 01:00"], HOURS),
        (["2009-10", "2010-11", "2011-12", "2012-13"], range(2009, 2013)),
        (["2009-10", "2009-11", "2009-12", "2010-01"], pd.date_range("2009-10", periods=4, freq="MS")),
        (["2009 Nov", "2009 DEC", "2010 Jan", "2010 Feb"], pd.date_range("2009-11", periods=4, freq="MS")),
    ],
)
def test_more_ways_to_write_a_time(read, cells, times):
    table = pd.DataFrame({"when": cells, "y": [3, 1, 4, 1]})
    for data in (read(table), rc.Panel(table)):
        assert_series(data, times, table.y)


def test_unix_times_stay_steps_for_a_model_that_was_fitted_on_steps():
    table = pd.DataFrame({"ds": SECONDS, "y": 1.0})
    assert rc.Naive(1).fit(rc.Panel(table, freq=3600)).predict(table).time[0] == SECONDS[-1] + 3600


RECORDS = [{"day": f"2024-01-0{i}", "sales": i} for i in (1, 2, 3)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS, indent=2),
        "\n".join(map(json.dumps, RECORDS)),
        json.dumps({"count": 3, "links": [{"rel": "self"}], "data": RECORDS}),
        json.dumps([{"page": 1}, RECORDS]),
        json.dumps([each | {"shop": {"tags": ["a"]}} for each in RECORDS]),
        json.dumps([["day", "sales"], *(list(each.values()) for each in RECORDS)]),
        json.dumps({"daily": pd.DataFrame(RECORDS).to_dict("list")}),
        pd.DataFrame(RECORDS).to_json(orient="split"),
        pd.DataFrame(RECORDS).to_json(),
    ],
)
def test_json(read, text):
    assert_series(read(text, "a.json"), pd.date_range("2024", periods=3), [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"a": 1},\n{"a": }]', "line 3 is not JSON"),
        ("[1, 2]", "not an array of objects"),
        ("[]", "no rows"),
        (json.dumps({"a": RECORDS, "b": RECORDS}), "several tables: 'a', 'b'"),
    ],
)
def test_bad_json(read, text, message):
    with pytest.raises(rc.InputError, match=message):
        read(text, "a.json")


@pytest.mark.parametrize(
    ("name", "options", "described", "first"),
    [
        ("world_bank.csv", {"id": "Country Name"}, "12 series of 'value', every step from 1960 to 2016", 8_996_351),
        ("eurostat.tsv", {}, "4 series of 'value', every step from 2009 to 2025", 10.5),
        ("giss.csv", {}, "1 series of 'value', every month from 1880-01-01 to 2020-04-01", -0.17),
        ("yfinance.csv", {"target": "Close"}, "every working day from 2015-01-02", 24.2375),
        ("noaa_co2.txt", {"target": "column4"}, "every month from 1958-03-01", 315.70),
        ("ons.csv", {}, "every month from 1988-01-01 to 2026-02-01", 48.4),
        ("entsoe.csv", {"timezone": "Europe/Warsaw"}, "from 2022-03-24 00:00:00+01:00 to 2022-03-29 23:00", 152.77),
        ("array.json", {"id": "store", "target": "sales"}, "3 series", 1946.53),
        ("nbsp_id.csv", {"id": "store", "target": "sales"}, "3 series", 1946.53),
    ],
)
def test_publishers_own_files(shared, name, options, described, first):
    data = rc.Panel(shared.parent / "cases" / "files" / name, **options)
    assert described in data.describe()
    assert data.y[0, 0] == pytest.approx(first, abs=1e-4)
    assert name == "yfinance.csv" or not np.isnan(data.y[: data.lengths[0]]).any()
