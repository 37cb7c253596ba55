"""The reports as a reader meets them, in Chromium and Firefox, at the width of a desktop and of a phone."""

import base64
import re
import subprocess

import browsers
import numpy as np
import pandas as pd
import pytest
from report_samples import CLASSES, NAMES, TARGET
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import recurra as rc

pytestmark = pytest.mark.slow


def written(reader, name):
    return pd.read_csv(reader.reports("forecast").file.with_name(name))


def until(reader, condition):
    return WebDriverWait(reader.browser, 30, 0.1).until(lambda _: condition())


def test_a_forecast_opens_with_its_values_and_gives_them_in_full(reader):
    reader.open("forecast")
    rows, history = written(reader, "riders-out.csv"), written(reader, "riders.csv").riders
    assert reader.text("h1") == (
        f"From 19 July to 1 August 2020, 'riders' is forecast to average {rows.forecast.mean():,.0f}, "
        f"against {history[-14:].mean():,.0f} in the 14 days before."
    )
    assert re.search(
        r"(?s)50% that the value lies between .*How far to trust it.*missed by [\d.]+% .*50% interval",
        reader.text("header"),
    )
    assert "the 50% band should hold 50 in 100 and the 90% band" in reader.text(".picks .caption")
    assert "80%" not in reader.text(".picks")
    assert reader.table("Forecast").Time[0] == "Sun 2020-07-19"
    for title, name in {"Forecast": "forecast", "50% low": "lo_50", "90% high": "hi_90"}.items():
        np.testing.assert_allclose(reader.numbers("Forecast", title), rows[name], atol=0.5)

    area = reader.plot_area()
    ActionChains(reader.browser, 0).move_to_element_with_offset(area, area.size["width"] * 2 // 5, 0).perform()
    hover = until(reader, lambda: reader.run("return document.querySelector('.hoverlayer').textContent"))
    assert any(
        f"{row.forecast:,.0f}" in hover and f"90% low: {row.lo_90:,.0f}" in hover for row in rows.itertuples()
    ), hover

    before = reader.x_range()
    ActionChains(reader.browser, 50).drag_and_drop_by_offset(area, 80, 5).perform()
    assert until(reader, lambda: reader.x_range() != before)

    (file := reader.browser.downloads / "riders-forecast.csv").unlink(missing_ok=True)
    reader.one(".download").click()
    until(reader, lambda: file.exists() and file.stat().st_size)
    pd.testing.assert_frame_equal(pd.read_csv(file), rows)

    explained = reader.text(f"{reader.section('Scores')} dl")
    for header in reader.all(f"{reader.section('Scores')} th.number"):
        title, unit = (header.find_element("tag name", tag).get_attribute("textContent") for tag in ("span", "small"))
        assert unit and title in explained


def test_a_swipe_over_a_chart_scrolls_the_page(reader):
    area, before = reader.open("forecast").plot_area(), reader.x_range()
    top = reader.run(
        "window.touches = []; for (const kind of ['touchstart', 'touchmove'])"
        " addEventListener(kind, event => touches.push(event), {capture: true, passive: true}); return scrollY"
    )
    finger = ActionBuilder(reader.browser, mouse=PointerInput("touch", "finger"), duration=100)
    finger.pointer_action.move_to(area).pointer_down().move_by(10, -40).move_by(30, -80).pointer_up()
    finger.perform()
    assert set(reader.run("return touches.map(event => event.defaultPrevented)")) == {False}
    assert reader.x_range() == before
    if reader.browser.name != "firefox":  # whose driver sends the events of a touch, but never scrolls by them
        assert until(reader, lambda: reader.run("return scrollY") > top + 50)


def test_each_series_has_its_own_name_chart_and_values_even_after_back(reader):
    reader.open("shops")
    rows = written(reader, "shops-out.csv").set_index("series")

    def assert_shows(name):
        assert Select(reader.one("select")).first_selected_option.text == reader.text(".chosen") == name
        title = reader.one(".gtitle").get_attribute("textContent")
        assert title.startswith(name[:12]) and title.endswith(TARGET[-12:])
        np.testing.assert_allclose(reader.trace("Forecast"), rows.forecast[name], atol=0.005)
        np.testing.assert_allclose(reader.numbers("Forecast", "95% high"), rows.hi_95[name], atol=0.005)

    for name in NAMES.values():
        Select(reader.one("select")).select_by_visible_text(name)
        assert_shows(name)
    browsers.visit(reader.browser, "about:blank")
    reader.browser.back()
    browsers.wait_for(reader.browser, reader.reports("shops").file.as_uri())
    assert_shows(NAMES["c"])


def test_the_reasons_and_the_marks_follow_the_picker(reader):
    header = reader.open("plans").text("header")
    assert re.search(r"missed by [\d.]+% on average for the typical one of the 2 series", header)
    assert not re.search(r"auto|quantile|loss|across", header)
    assert [option.text for option in reader.all("option")] == ["M2", "M10"]
    holiday = {"Fri 2020-07-03": "Independence Day (observed)", "Sat 2020-07-04": "Independence Day"}
    for name, own in (("M2", {"Mon 2020-06-29": "promo"}), ("M10", {"Sat 2020-06-27": "<b>Fair</b>"})):
        Select(reader.one("select")).select_by_visible_text(name)
        notes = reader.table("Forecast").set_index("Time").Notes
        assert notes[notes != ""].to_dict() == own | holiday
        assert reader.trace("Holiday", "x")[-2:] == ["2020-07-03", "2020-07-04"]
        assert reader.trace("promo" if name == "M2" else "Event", "x")[-1] == next(iter(own))[4:]
        parts = reader.run("return document.querySelector('.follows .chart').data.map(each => [each.name, each.y])")
        np.testing.assert_allclose(dict(parts)["forecast"], reader.trace("Forecast"), rtol=1e-3)
        assert f"'{name}: y'" in reader.text(".follows figcaption")
        assert ("promo" in dict(parts)) == ("'promo' adds" in reader.text(".follows figcaption")) == (name == "M2")


def test_every_series_is_in_a_table_to_search_and_sort_and_has_a_chart(reader):
    reader.open("backtest")
    best = "naive" if reader.text("h1").startswith("Repeating the last value") else "seasonal-naive"
    assert reader.table("Scores").Model[0] == best
    assert reader.text(f"{reader.section('Scores')} .caption").split("verdict: ")[1] in reader.reports("backtest").out
    table = reader.table("All series").set_index("Series")
    assert list(table.index) == [f"s{i}" for i in range(40)]
    rows = written(reader, "forty-out.csv")
    for model, scores in rc.score(rows, ["model", "series"]).groupby("model"):
        shown = table[f"Scaled quantile loss of {model}"][scores.series].astype(float)
        np.testing.assert_allclose(shown, scores.scaled_pinball, atol=0.001)
    assert (len(table), len(reader.all("option")), reader.all(".missing")) == (40, 40, [])
    assert list(table["Best model"][["s0", "s1", "s2", "s39"]]) == [
        "seasonal-naive",
        "naive",
        "seasonal-naive",
        "not tested",
    ]
    assert reader.on_screen("All series")[2].startswith("Scaled quantile loss")

    for ascending in (True, False):
        reader.one(".lists th:nth-child(3)").click()
        *losses, untested = reader.table("All series").iloc[:, 2]
        assert (losses, untested) == (sorted(losses, key=float, reverse=not ascending), "")
    reader.one("input").send_keys("S2")
    assert set(reader.table("All series").Series) == {"s2", *(f"s2{i}" for i in range(10))}
    reader.browser.find_element("xpath", "//button[. = 's27']").click()
    assert reader.one(".gtitle").get_attribute("textContent") == "s27: y"
    np.testing.assert_allclose(reader.trace("Actual")[-1], written(reader, "forty.csv").y[28 * 5000 - 1], atol=0.05)


def test_10_000_series_stay_under_10_mb_and_the_page_says_which_have_no_chart(reader):
    assert 9_700_000 < reader.reports("crowd").file.stat().st_size < 10_000_000
    names = reader.open("crowd").table("All series").Series
    charted = set(names[~names.str.endswith("†")])
    assert (len(names), len(reader.all("option"))) == (10_000, len(charted))
    assert {"77", "4242", "5000"} < charted  # the largest, the worst, and the one asked for
    assert re.search(rf"charts for {len(charted):,} of the 10,000 series.*--chart SERIES", reader.text(".missing"))
    assert "of 10,000 series" in reader.text(".download")


def test_the_monitor_lists_each_alarm_and_reaches_back_to_it(reader):
    assert reader.reports("monitor").code == 3
    assert reader.open("monitor").text("h1") == "Silence alarm since 2020-07-19: no new values have come for 'quiet'."
    silence, collapse = reader.table("Alarms").itertuples()
    assert (silence.Series, silence.Direction, collapse.Series, collapse.Direction) == (
        "quiet",
        "silent",
        "large",
        "below",
    )
    assert re.fullmatch(r"2020-1\d-\d\d to 202\d-\d\d-\d\d \(.+\)", collapse.When)
    assert -14 < float(collapse.Size.rstrip("%")) < -8  # 49,000 a week, of about 420,000
    assert {"When", "Direction", "Size"} <= set(reader.on_screen("Alarms"))
    assert {"Status", "Error", "Since"} <= set(reader.on_screen("All series"))
    status = reader.table("All series").set_index("Series")
    assert status.Status.to_dict() == {"quiet": "silent", "large": "recovered", "tiny": "fine"}
    assert 0.001 < float(status.MAE["tiny"]) < 0.003

    Select(reader.one("select")).select_by_visible_text("large")
    assert reader.x_range()[0] < collapse.When[:10]
    assert len(reader.all(".shapelayer path")) == 1


def test_inspect_gives_the_command_or_the_error(reader):
    reader.open("inspect")
    folder = reader.reports("inspect").file.parent
    assert reader.text("pre") == reader.reports("inspect").out.splitlines()[-1].replace(f"{folder}/", "")
    assert "A day before" in reader.text(".picks")
    assert "thinned" in reader.text("figcaption")
    assert np.abs(np.diff(reader.trace("Values"))).mean() < 5  # the values range over about 40 in each day
    for name, words in {"unusable": "row 6: 'closed' is not a number", "unreadable": "Cannot read broken.xlsx"}.items():
        assert reader.reports(name).code == 2
        assert "cannot be used" in reader.open(name).text("h1")
        assert words in reader.text("header")
        assert "Nothing was left out" not in reader.text("main")


def test_classification_names_the_confused_pairs_and_fits_12_long_names(reader):
    pairs = reader.open("classify").table("Most confused pairs")
    matrix = reader.table("Confusion matrix")
    assert list(matrix["Actual class"]) == [f"{i} {name}" for i, name in enumerate(CLASSES, 1)]
    assert len(reader.on_screen("Confusion matrix")) == 13
    counts = matrix.iloc[:, 1:].replace("", "0").astype(int).to_numpy()
    actual, predicted, count = pairs.iloc[0, :3]
    assert counts.sum() == 24
    assert counts[CLASSES.index(actual), CLASSES.index(predicted)] == int(count) == (counts * (1 - np.eye(12))).max()
    assert f"'{actual}' was taken for '{predicted}'" in reader.text("header")


def test_a_class_for_each_step_adds_its_events_a_timeline_and_the_reliability(reader):
    assert reader.open("faults").table("Events")[["Class", "Events"]].to_numpy().tolist() == [["fault", "3"]]
    assert reader.table("By class").set_index("Class").Cases.to_dict() == {"fault": "30", "fine": "270"}
    rows = written(reader, "faults-out.csv")
    np.testing.assert_allclose(reader.trace("Probability of 'fault'"), rows.p_fault, atol=1e-3)
    assert len(reader.all(f"{reader.section('Timeline')} .shapelayer path")) == 3
    assert reader.all(f"{reader.section('Reliability')} .point")


def test_regression_and_a_forecast_without_a_test(reader):
    assert "6 unseen sequences" in reader.open("regress").text("h1")
    assert len(reader.trace("Predicted")) == 6
    assert "too little history" in reader.open("short").text("header")


@pytest.mark.parametrize("name", ["shops", "backtest", "monitor", "inspect", "regress"])
def test_without_javascript_the_main_chart_and_the_tables_still_show(reader, name):
    reader.open(name, scripts=False)
    drawings = [path.rect for path in reader.all("section:has(.still) figure:first-of-type path")]
    assert any(drawing["width"] > min(reader.width, 980) / 3 and drawing["height"] > 100 for drawing in drawings)
    assert reader.one(".still text").is_displayed() and reader.one("tbody td").is_displayed()
    assert not any(control.is_displayed() for control in reader.all("select, input"))


@pytest.mark.parametrize("name", ["backtest", "monitor", "classify"])
def test_nothing_overruns_in_print(reader, name):
    reader.open(name)
    shown = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent.trim())"
    expected = reader.run(shown, "tr > :last-child, .xtick text, .legendtext")
    pdf = base64.b64decode(reader.browser.print_page())
    boxes = subprocess.check_output([browsers.find("pdftotext"), "-bbox", "-", "-"], input=pdf).decode()
    words = re.findall(r'yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)<', boxes)
    assert max(float(word[1]) for word in words) < float(re.search(r'page width="(.*?)"', boxes)[1]) - 20
    assert float(words[0][2]) - float(words[0][0]) > 9  # points: the page was not shrunk to fit
    printed = "".join(word[3] for word in words)
    assert [text for text in expected if text and text.split()[0][:4] not in printed] == []
