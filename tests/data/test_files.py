"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc

DAYS = pd.date_range("2019-01-25", periods=20)
SALES = 1000.5 + 123456.25 * np.arange(20)


def lines(date="%Y-%m-%d", number="{}".format, mark=",", header=("date", "sales", "café")):
    return [
        mark.join(header),
        *(mark.join([day.strftime(date), number(value), "007"]) for day, value in zip(DAYS, SALES, strict=True)),
    ]


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def text(rows, end="\n", encoding="utf-8"):
    return (end.join(rows) + end).encode(encoding)


FORMS = {
    "clean": text(lines()),
    "byte-order mark": text(lines(), encoding="utf-8-sig"),
    "utf-16 with tabs": text(lines(mark="\t"), "\r\n", "utf-16"),
    "windows-1252": text(lines(), "\r\n", "cp1252"),
    "old mac": text(lines(), "\r"),
    "semicolons": text(lines("%d.%m.%Y", lambda v: str(v).replace(".", ","), ";")),
    "european thousands": text(lines("%d/%m/%Y", european, ";")),
    "thousands and currency": text(lines("%m/%d/%Y", '"${:,.2f}"'.format)),
    "spaces": text(lines(mark=", ", header=(" Date", "SALES ", "Café"))),
    "short years": text(lines("%m/%d/%y")),
    "month names": text(lines("%d-%b-%Y")),
    "compact dates": text(lines("%Y%m%d")),
    "midnight": text(lines("%m/%d/%Y 0:00")),
    "titles": text(["Sales report", "Exported,2019-03-01", "", *lines()]),
    "empty rows and columns": text([f",{line},," for line in [*lines()[:9], ",,", *lines()[9:]]]),
    "total and note": text([*lines(), "Total,99,", "", "Source: head office, 2019"]),
    "newest first": text([lines()[0], *lines()[:0:-1]]),
    "units": text([lines()[0], ",EUR,", *lines()[1:]]),
    "joined files": text([*lines()[:9], lines()[0], *lines()[9:]]),
}


def assert_clean(path, **options):
    data = rc.Panel(path, target="sales", id="café", **options)
    assert list(data.ids) == ["007"]
    assert list(data.to_frame()[data.roles.time]) == list(DAYS)
    np.testing.assert_array_equal(data.y[:, 0], SALES)


@pytest.mark.parametrize("form", FORMS)
def test_csv_forms(form, tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(FORMS[form])
    assert_clean(path)


def test_other_formats(tmp_path):
    rows = pd.DataFrame({"date": DAYS, "sales": SALES, "café": "007"})
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(FORMS["semicolons"]))
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    rows.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    for path in tmp_path.iterdir():
        assert_clean(path)
    with pd.ExcelWriter(book := tmp_path / "two.xlsx") as writer:
        rows.assign(sales=0).to_excel(writer, sheet_name="Plan", index=False)
        rows.to_excel(writer, sheet_name="Actual", index=False)
    assert_clean(book, sheet="Actual")
    with pytest.raises(rc.InputError, match="several sheets: 'Plan', 'Actual'"):
        rc.Panel(book)


def read(tmp_path, content, **options):
    (path := tmp_path / "data.csv").write_text(content)
    return rc.Panel(path, **options)


@pytest.mark.parametrize(
    ("cells", "axis"),
    [
        ("2019-11|2019-12|2020-01", "every month from 2019-11-01"),
        ("Nov 2019|Dec 2019|Jan 2020", "every month from 2019-11-01"),
        ("201911|201912|202001", "every month from 2019-11-01"),
        ("2019M11|2019M12|2020M01", "every month from 2019-11-01"),
        ("01/11/2019|01/12/2019|01/01/2020|01/02/2020", "every month from 2019-11-01"),
        ("2019Q4|2020Q1|2020Q2", "every quarter from 2019-10-01"),
        ("Q4 2019|Q1 2020|Q2 2020", "every quarter from 2019-10-01"),
        ("2019-W52|2020-W01|2020-W02", "every week from 2019-12-23"),
        ("2018|2019|2020", "every step from 2018"),
        ("1/31/2020 11:00 PM|2/1/2020 12:00 AM|2/1/2020 1:00 AM", "every hour from 2020-01-31 23:00"),
    ],
)
def test_ways_to_write_a_time(cells, axis, tmp_path):
    data = read(tmp_path, "when,value\n" + "".join(f"{cell},{7 * i}\n" for i, cell in enumerate(cells.split("|"))))
    assert axis in data.describe()
    assert not np.isnan(data.y).any()


def test_date_and_time_in_two_columns(tmp_path):
    content = "Date;Time;CO\n13/03/2004;22.00.00;2,6\n13/03/2004;23.00.00;-200\n14/03/2004;00.00.00;1,5\n"
    data = read(tmp_path, content, missing=[-200])
    assert "every hour from 2004-03-13 22:00" in data.describe()
    np.testing.assert_array_equal(data.y[:, 0], [2.6, np.nan, 1.5])


def test_ways_to_write_a_minus(tmp_path):
    assert list(read(tmp_path, "t,y\n1,\u22121.5\n2,(2.5)\n3,3.5-\n4,-$4.5\n").y[:, 0]) == [-1.5, -2.5, -3.5, -4.5]


def test_marks_for_missing(tmp_path):
    cells = ["1", "NA", "n/a", "#N/A", "-", ".", "", "2"]
    data = read(tmp_path, "t,region,y\n" + "".join(f"{i},NA,{cell}\n" for i, cell in enumerate(cells)), id="region")
    assert (list(data.ids), np.isnan(data.y).sum()) == (["NA"], 6)


@pytest.mark.parametrize(
    ("content", "message", "options", "last"),
    [
        ("d,y\n01/02/2020,1\n01/03/2020,2\n01/04/2020,3\n", "row 2: .*--date-format", {"date_format": "%d/%m/%Y"}, 3),
        ('t,y\n1,"1,234"\n2,"2,345"\n', "row 2: '1,234' could .*--decimal", {"decimal": "."}, 2345),
        ("t;y\n1;1.234\n2;2.345\n", "row 2: '1.234' could .*--decimal", {"decimal": ","}, 2345),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(content, message, options, last, tmp_path):
    with pytest.raises(rc.InputError, match=message):
        read(tmp_path, content)
    assert read(tmp_path, content, **options).y[-1, 0] == last


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        ("t,y,x\n", "no rows of data"),
        ("t,y,x\n1,5,1\n2,closed,1\n3,7,1\n", r"data.csv, column 'y', row 3: 'closed' is not a number"),
        ("t,y,x\n1,closed,1\n2,6,1\n3,7,1\n", "column 'y', row 2: 'closed'"),
        ("t,y,x\n1,5,1\n\n2,6,?0.2\n3,7,3\n", "column 'x', row 4: '\\?0.2' is not a number.*--categorical"),
        ("t,y,x\n1,5,1\n2,\uff12,1\n3,7,1\n", "row 3: .* is not a number"),
        ("t,y,x\n1,5,1\n2,inf,1\n3,7,1\n", "row 3: 'inf'"),
        ("t,y,x\n1,5,1\n2,1,234,1\n3,7,1\n", "row 3 has more cells"),
        ("t,y,x\n2020-01-30,5,1\n2020-01-31,6,1\n2020-01-32,7,1\n", "column 't', row 4: '2020-01-32' is not a date"),
        ("t,y,x\n1,5,1\n,6,1\n3,7,1\n", "row 3: the time is empty"),
        ("t,y,y,x\n1,5,1,1\n2,6,1,1\n", "2 columns are named 'y'"),
        ("t,y,x\n1,,1\n2,,1\n", "'y' has no values"),
        ('t,y,x\n1,5,1\n2,"6,1\n3,7,1\n', "Cannot read"),
        ("\0\1\2", "not text"),
    ],
)
def test_bad_files(content, message, tmp_path):
    with pytest.raises(rc.InputError, match=message):
        read(tmp_path, content, time="t", target="y", past="x")


@given(content=st.text('0123456789,;.-/ \n"ty:', max_size=60))
def test_any_text_is_read_or_refused_with_a_message(content, tmp_path):
    try:
        assert len(read(tmp_path, "t,y\n" + content)) == 1
    except rc.InputError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "cta/CTA_-_Ridership_-_Daily_Boarding_Totals.csv",
            {"target": "bus"},
            "every day from 2001-01-01 to 2021-11-30",
        ),
        ("vic_elec/vic_elec.csv", {"time": "Time", "target": "Demand", "future": "Holiday"}, "every 30 minutes"),
        ("etth1/ETTh1.csv", {"wide": True}, "7 series"),
        ("tourism_monthly/train.parquet", {}, "366 series of 'y', every month"),
        ("m1_yearly_tsf/m1_yearly_dataset.tsf", {}, "181 series of 'y', every year"),
        ("occupancy/datatest2.txt", {"target": "CO2"}, "every minute from 2015-02-11 14:48:00"),
        ("cmapss_fd001/train_FD001.txt", {"id": "column1", "time": "column2", "target": "column7"}, "100 series"),
    ],
)
def test_real_files_open_as_they_are(shared, name, options, expected):
    data = rc.Panel(shared / name, **options)
    assert expected in data.describe()
    assert not np.isnan(data.y).any()


def test_a_spreadsheets_serial_numbers_are_dates_under_a_dates_name(tmp_path):
    assert "every day from 2020-01-10" in read(tmp_path, "Date,y\n43840,1\n43841,2\n43842,4\n").describe()
    assert "every step from 43840" in read(tmp_path, "step,y\n43840,1\n43841,2\n43842,4\n").describe()


def test_an_accent_written_in_two_ways_is_one_name(tmp_path):
    assert list(read(tmp_path, "unique_id,ds,y\nSüd,1,5\nSu\u0308d,2,6\n").ids) == ["Süd"]


@pytest.mark.parametrize(
    ("content", "axis"),
    [
        ("year,month,y\n2019,11,1\n2019,12,2\n2020,1,4\n", "every month from 2019-11-01"),
        ("Year,Month,y\n2019,Nov,1\n2019,Dec,2\n2020,Jan,4\n", "every month from 2019-11-01"),
        ("year,quarter,y\n2019,4,1\n2020,1,2\n2020,2,4\n", "every quarter from 2019-10-01"),
        ("hour,day,month,year,y\n23,1,2,2019,1\n0,2,2,2019,2\n1,2,2,2019,4\n", "every hour from 2019-02-01 23:00"),
        ("date,hr,y\n2019-02-01,23,1\n2019-02-02,0,2\n2019-02-02,1,4\n", "every hour from 2019-02-01 23:00"),
    ],
)
def test_a_time_in_parts(content, axis, tmp_path):
    data = read(tmp_path, content)
    assert axis in data.describe()
    assert rc.Panel.like(tmp_path / "data.csv", data.schema).describe() == data.describe()


def test_a_column_of_hours_beside_whole_times_is_not_part_of_them(tmp_path):
    for times in (["2019-02-01 05:00", "2019-02-01 06:00"], ["2019-02-01", "2019-02-02"]):
        data = read(tmp_path, f"date,hour,y\n{times[0]},5,1\n{times[0]},5,1\n{times[1]},6,2\n")
        assert list(data.to_frame().date) == list(map(pd.Timestamp, times))
