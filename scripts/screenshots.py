"""Takes the docs' pictures of the console. Run `layerwatch demo` to its end first."""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8470")
    url, chromium = parser.parse_args().url, shutil.which("chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1340}, color_scheme="dark")
        page.goto(url)
        page.wait_for_selector(".incident")
        page.screenshot(path=DOCS / "overview.png")

        page = browser.new_page(viewport={"width": 1280, "height": 660}, device_scale_factor=1.5)
        page.goto(f"{url}/#queue")
        page.wait_for_selector(".members")
        for key in "ej":  # to the first topic's first item
            page.keyboard.press(key)
        page.click("#words button")
        page.wait_for_selector("mark", timeout=300_000)  # the model has to load
        page.screenshot(path=DOCS / "console.png")


if __name__ == "__main__":
    main()
