"""Tables as shops, ledgers and statistical offices export them: their times, and their rows that are not data."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

import recurra as rc
from recurra.data.inspection import inspect

MONTHS = pd.date_range("2021-01-01", periods=36, freq="MS")
QUARTERS, HALVES = MONTHS[::3], MONTHS[::6]
WEEKS = pd.date_range("2019-12-30", periods=120, freq="W-MON")
DAYS = pd.date_range("2023-02-20", periods=40)


@pytest.fixture
def saved(tmp_path):
    def saved(*lines, name="a.csv"):
        (tmp_path / name).write_text("\n".join(lines) + "\n", "utf-8")
        return str(tmp_path / name)

    return saved


def held(panel):
    table = panel.to_frame()
    return list(table[panel.roles.time]), list(table[panel.roles.targets[0]])


def counting(times):
    return list(times), list(range(100, 100 + len(times)))


def in_language(language, form):
    return lambda time: format_date(time, form, language)


FORMS = [
    ("quarter", QUARTERS, lambda t: f"{t.quarter}-{t.year}"),
    ("period", QUARTERS, lambda t: f"{t.quarter}/{t.year}"),
    ("Quartal", QUARTERS, lambda t: f"{t.year}-{t.quarter}"),
    ("period", QUARTERS, lambda t: f"{t.quarter}Q{t:%y}"),
    ("period", QUARTERS, lambda t: f"Q{t.quarter} FY{t:%y}"),
    ("period", QUARTERS, lambda t: f"Q{t.quarter}-{t:%y}A"),
    ("periode", QUARTERS, lambda t: f"{t.year}-T{t.quarter}"),
    ("period", HALVES, lambda t: f"H{t.month // 6 + 1} {t.year}"),
    ("week", WEEKS, lambda t: f"{t:%G%V}"),
    ("period", WEEKS, lambda t: f"{t:%G%V}"),
    ("week", WEEKS[:9], lambda t: f"{t:%G%V}"),
    ("period", WEEKS, lambda t: f"{t:%G-%V}"),
    ("Woche", WEEKS, lambda t: f"KW {t:%V %G}"),
    ("period", MONTHS, lambda t: f"{t.month}-{t.year}"),
    ("period", MONTHS, lambda t: f"{t:%b-%y}A"),
    ("period", MONTHS, lambda t: f"FY{t:%y} P{t:%m}"),
    ("period", MONTHS, lambda t: f"{t.year}年{t.month}月"),
    ("Monat", MONTHS, lambda t: format_date(t, "MMM yy", "de").replace("März", "Mrz")),
    ("qtr", QUARTERS, lambda t: f"{t.year}{t.quarter}"),
    ("period", MONTHS, lambda t: f"{t:%b%y}"),
    ("period", MONTHS, lambda t: f"{t:%b '%y}"),
    ("Datum", DAYS, in_language("de", "full")),
    ("mois", MONTHS, in_language("fr", "MMM-yy")),
    *(("when", MONTHS, in_language(language, "LLLL y")) for language in ["de", "fr", "es", "it", "pl", "ru", "tr"]),
    *(("when", DAYS, in_language(language, "long")) for language in ["de", "fr", "es", "pt", "nl", "cs"]),
]


@pytest.mark.parametrize(("name", "times", "written"), FORMS, ids=[form[2](form[1][2]) for form in FORMS])
def test_a_form_of_time_is_read_and_so_is_one_more_row_of_it(name, times, written, saved):
    rows = [f"{written(time)};{100 + i}" for i, time in enumerate(times)]
    assert held(inspect(saved(f"{name};y", *rows)).panel) == counting(times)
    stream = rc.Naive(1).fit(rc.Panel(saved(f"{name};y", *rows[:-2]))).stream()
    assert stream.update(saved(f"{name};y", rows[-2])).time[0] == times[-1]


@pytest.mark.parametrize(
    ("header", "times", "written"),
    [
        ("yyyy;mm", MONTHS, "{0:%Y;%m}".format),
        ("YYYY;MM;DD", DAYS, "{0:%Y;%m;%d}".format),
        (";", MONTHS, "{0:%Y;%B}".format),
        ("Jahr;Monat", MONTHS, in_language("de", "y;LLLL")),
        ("année;libellé", MONTHS, in_language("fr", "y;LLL")),
        ("Year;Month", MONTHS, lambda t: f"{t.year if t.month == 1 else ''};{t:%b}"),
        ("year;week", WEEKS, "{0:%G;%V}".format),
        ("Year;Period", MONTHS, "{0:%Y;M%m}".format),
        ("FY;Qtr", QUARTERS, lambda t: f"FY{t:%y};Q{t.quarter}"),
    ],
)
def test_a_time_in_parts(header, times, written, saved):
    rows = [f"{written(time)};{100 + i}" for i, time in enumerate(times)]
    assert held(inspect(saved(f"{header};Index", *rows)).panel) == counting(times)
    model = rc.Naive(1).fit(rc.Panel(saved(f"{header};Index", *rows[:-1])))
    assert model.predict(saved(f"{header};Index", *rows)).forecast[0] == 99 + len(times)


def test_numbers_beside_years_are_not_taken_for_what_they_are_not(saved):
    winters = [f"{month}-{year},1" for year in (2021, 2022) for month in (1, 2, 3, 4)]
    assert rc.Panel(saved("month,y", *winters)).describe().endswith("every month from 2021-01-01 to 2022-04-01")
    with pytest.raises(rc.InputError, match="row 14: '2022-13'"):
        rc.Panel(saved("when,y", *(f"{time:%Y-%m},1" for time in MONTHS[:12]), "2022-13,1"), time="when")
    stores = [f"{year},S{store},{year % 7}" for year in range(2001, 2020) for store in (1, 2)]
    assert list(inspect(saved("year,store,sales", *stores)).panel.ids) == ["S1", "S2"]


def test_years_of_thirteen_periods_and_weeks_that_start_on_sunday(saved):
    periods = rc.Panel(saved("period,y", *(f"FY{year} P{p:02},{p}" for year in (22, 23) for p in range(1, 14))))
    assert (periods.season, periods.y.ravel().tolist()) == (13, [*range(1, 14)] * 2)
    weeks = rc.Panel(saved("week,y", "201452,1", "201453,2", "201501,3"))  # as the CDC numbers them
    assert held(weeks)[0] == list(pd.date_range("2014-12-21", periods=3, freq="W-SUN"))


@pytest.mark.parametrize(
    "written",
    [
        lambda t: f"{t:%b-%y}{'AF'[t.year > 2022]}",
        lambda t: f"{t:%b %Y} {['Actual', 'Budget'][t.year > 2022]}",
        lambda t: f"FY{t:%y} P{t:%m}{' F' * (t.year > 2022)}",
    ],
)
def test_forecasts_and_budgets_are_no_history(written, saved):
    labels, values = list(map(written, MONTHS)), list(map(str, counting(MONTHS)[1]))
    across = saved(",".join(["Line", *labels]), ",".join(["Rent", *values]), ",".join(["Wages", *values]))
    assert held(rc.Panel(across)) == tuple(2 * each for each in counting(MONTHS[:24]))
    assert held(rc.Panel(saved("month,y", *map(",".join, zip(labels, values, strict=True))))) == counting(MONTHS[:24])


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_says_which_periods_are_actual(order, saved):
    header = [",".join(["", *MONTHS.strftime("%b-%y")]), ",".join(["Line", *["Actual"] * 24, *["Forecast"] * 12])]
    rows = [",".join([name, *map(str, counting(MONTHS)[1])]) for name in ("Rent", "Wages")]
    assert held(rc.Panel(saved(*header[::order], *rows))) == tuple(2 * each for each in counting(MONTHS[:24]))


def test_a_second_table_of_other_years_is_not_read_as_rows(saved):
    lines = ["Region,2019,2020,2021", "N,1,2,3", "S,4,5,6", "E,1,1,1", ""]
    with pytest.raises(rc.InputError, match="several tables: another starts in row 6"):
        rc.Panel(saved(*lines, "Product,2020,2021,2022", "x,7,2,3", "y,8,5,6", "z,1,1,1"))


def test_other_languages_months_and_fiscal_years_across_the_columns(saved):
    names = [format_date(time, "LLL", "es") for time in MONTHS[:12]]
    rows = [",".join(map(str, [2021 + i, *range(100 + 12 * i, 112 + 12 * i)])) for i in range(3)]
    assert held(rc.Panel(saved(",".join(["año", *names]), *rows))) == counting(MONTHS)
    years = rc.Panel(saved("Line,FY21A,FY22A,FY23A,FY24E", "Rent,1,2,3,4", "Wages,5,6,7,8"))
    assert held(years) == ([2021, 2022, 2023] * 2, [1, 2, 3, 5, 6, 7])


ROWS = [f"{day:%Y-%m-%d},{100 + i},A" for i, day in enumerate(DAYS)]


@pytest.mark.parametrize(
    "rows",
    [
        ["Kennung,000123,", "Stand,12.01.2024 09:30,", "Zeitraum,,", *ROWS],
        ["Total,4780,", *ROWS],
        [",4780,Totals", *ROWS],
        [*ROWS[:9], "Total February,936,", *ROWS[9:]],
        [row.replace(",A", "#,A") for row in ROWS],
    ],
)
def test_facts_totals_and_flags_are_passed_over(rows, saved):
    assert held(rc.Panel(saved("day,sales,code", *rows))) == counting(DAYS)


def test_lined_up_columns_with_flags_and_remarks(saved):
    rows = [
        f"{time:%Y}  {time.month:2}  {100 + i}.0{'#*'[i % 2]}" + "  Provisional" * (i > 30)
        for i, time in enumerate(MONTHS)
    ]
    assert held(rc.Panel(saved("Hill, at 80m, north", "yyyy  mm    sun", *rows, name="a.txt"))) == counting(MONTHS)


@pytest.mark.parametrize(
    "between", [["", "day,clicks,code"], ["Clicks", "day,sales,code"], ["", "country,users,new,all"]]
)
def test_stacked_tables_are_named_as_such(between, saved):
    with pytest.raises(rc.InputError, match="several tables: another starts in row 43"):
        rc.Panel(saved("day,sales,code", *ROWS, *between, *ROWS))


def test_the_items_of_an_order_are_neither_series_nor_rows_ahead(saved):
    times = pd.Timestamp("2024") + pd.to_timedelta(np.sort(np.random.default_rng(0).integers(0, 30 * 86_400, 90)), "s")
    rows = [row for t in times for row in (f"{t},10,{t},North,Cap,4", f",,{t},,Mug,6")]
    file = saved("Paid at,Total,Created at,Shop,Item,Item price", *rows)
    assert inspect(file).command.endswith("--time 'Created at' --target Total --freq D --aggregate sum")
    for time in ("Paid at", "Created at"):
        assert np.sum(rc.Panel(file, time, "Total", "Shop", freq="D", aggregate="sum").y) == 900


def test_a_line_that_two_sections_have_is_two_series(saved):
    lines = ["Income,,,", "Web,1,2,3", "Other,4,5,6", "Costs,,,", "Rent,7,8,9", "Other,10,11,12"]
    file = saved("Line,Jan 2021,Feb 2021,Mar 2021", *lines)
    found = rc.Naive(1).fit(rc.Panel(file)).predict(file).set_index("series").forecast.to_dict()
    assert found == {"Web": 3, "Income: Other": 6, "Rent": 9, "Costs: Other": 12}
