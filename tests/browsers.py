"""Headless Chromium and Firefox behind one interface, for local files alone."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

_PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr firefox", "geckodriver")}
_QUIET_CHROMIUM = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


def find(names):
    """The first of these programs on the path. Without one the test skips, or fails in CI."""
    found = next(filter(None, map(shutil.which, names.split())), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names} is not installed")


def start(name, downloads):
    """A browser that saves downloads in this folder."""
    program, driver = map(find, _PROGRAMS[name])
    if name == "chromium":
        options = webdriver.ChromeOptions()
        root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in _QUIET_CHROMIUM + ["--no-sandbox"] * root:
            options.add_argument(flag)
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        kind, service = webdriver.Chrome, webdriver.ChromeService(driver)
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        options.set_preference("dom.w3c_touch_events.enabled", 1)
        saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
        for key, value in (_QUIET_FIREFOX | saving).items():
            options.set_preference(key, value)
        kind, service = webdriver.Firefox, webdriver.FirefoxService(driver)
    options.binary_location, options.enable_bidi = program, True
    return kind(options, service)


def visit(browser, address):
    """Open a page, and return once it has loaded."""
    browser.get(address)
    wait_for(browser, address)


def wait_for(browser, address):
    """Chromium's driver may return from a navigation while the page is still loading, before its scripts have run."""
    loaded = "return location.href == arguments[0] && document.readyState == 'complete'"
    WebDriverWait(browser, 60, 0.05).until(lambda _: browser.execute_script(loaded, address))


def resize(browser, width, height=900):
    """Set the size of the page itself, since a window cannot be as narrow as a phone."""
    browser.browsing_context.set_viewport(browser.current_window_handle, {"width": width, "height": height})
