"""The report of incidents, in browsers."""

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

pytestmark = pytest.mark.slow


def until(reader, condition):
    return WebDriverWait(reader.browser, 30, 0.1).until(lambda _: condition())


def test_every_incident_is_listed_by_series_and_can_be_downloaded(reader):
    reader.open("anomalies")
    found = pd.read_csv(reader.reports("anomalies").file.with_name("pumps-out.csv"))
    assert len(reader.table("All incidents")) == len(found) > 30
    for name in ("c", "<b>a", "b"):
        Select(reader.one("select")).select_by_visible_text(name)
        np.testing.assert_allclose(reader.numbers("Timeline", "Score"), found.score[found.series == name], atol=0.05)

    (file := reader.browser.downloads / "pumps-incidents.csv").unlink(missing_ok=True)
    reader.one(".download").click()
    until(reader, lambda: file.exists() and file.stat().st_size)
    pd.testing.assert_frame_equal(pd.read_csv(file), found)


def test_lines_break_at_a_gap_and_a_red_dot_shows_its_own_numbers(reader):
    reader.open("anomalies")
    actual = pd.Series(reader.trace("Actual"), pd.to_datetime(reader.trace("Actual", "x")), float)
    assert actual["2020-04-06":"2020-04-09"].isna().all()
    assert actual[:"2020-04-04"].notna().all()

    readings = pd.read_csv(reader.reports("anomalies").file.with_name("pumps.csv"))
    reader.plot_area()
    dot = reader.all(".scatterlayer .point")[3]  # the spikes are 40 steps apart from step 1,000
    ActionChains(reader.browser, 0).move_to_element(dot).perform()
    hover = until(reader, lambda: reader.run("return document.querySelector('.hoverlayer').textContent"))
    assert hover.startswith(f"{readings.ds[1120][:16]}: {readings.y[1120]:.2f}, expected")


def test_on_a_phone_buttons_zoom_and_move_the_chart(reader):
    reader.open("anomalies").plot_area()
    buttons = {button.get_attribute("aria-label"): button for button in reader.all(".picks .zoom button")}
    assert buttons["Zoom in"].is_displayed() == (reader.width < 600)
    if reader.width < 600:
        start, end = pd.to_datetime(reader.x_range(), format="ISO8601")
        for label, shares in {"Zoom in": [0.25, 0.75], "Move right": [0.45, 0.95], "Show all": [0, 1]}.items():
            buttons[label].click()
            now = pd.to_datetime(reader.x_range(), format="ISO8601")
            np.testing.assert_allclose((now - start) / (end - start), shares, atol=0.01)
