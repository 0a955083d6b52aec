"""A headless Chromium without network access, for the report's tests and its screenshot."""

import os
import shutil

from selenium import webdriver

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def start_browser(width: int, height: int) -> webdriver.Chrome:
    """Start Chromium with a window of `width` by `height` pixels, and with logging enabled."""
    options = webdriver.ChromeOptions()
    options.binary_location = _find_executable("chromium")
    for flag in (*_FLAGS, f"--window-size={width},{height}"):
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium will not start as root otherwise
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(_find_executable("chromedriver")))


def _find_executable(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise FileNotFoundError(f"{name} is not on PATH (on Debian, install chromium-driver)")
