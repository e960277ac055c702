import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from markets import market_job, traded
from support import RUN_QUICKLY, result_in, tank_job, tank_rows
from wakeline import load_job, train

HOSTILE = "<img src=x onerror=alert(1)>$\\bad{$ & 温度"


@pytest.fixture
def page():
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("there is no Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path).new_page(viewport={"width": 400, "height": 800})


def test_the_report_shows_the_result_and_needs_nothing_else(page, trained):
    result, requested = result_in(trained / "out"), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((trained / "out/report.html").as_uri())
    assert (result["verdict"], page.inner_text("h1")) == ("better", "Better than the logged controller")
    assert f"{result['gain']['low']:.3g} to {result['gain']['high']:.3g}" in page.inner_text("#gain")
    assert result["next_step"] in page.inner_text("#next")
    assert "CQL (picked)" in page.inner_text("#candidates")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert [url for url in requested if not url.startswith("data:")] == [page.url]


def test_a_columns_name_stays_text(page, tmp_path):
    rows = [{HOSTILE if name == "target" else name: value for name, value in row.items()} for row in tank_rows(3)]
    train(load_job(tank_job(tmp_path, RUN_QUICKLY, rows), [f"logs.states={json.dumps(['level', HOSTILE])}"]), tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1") == "Cannot tell whether it is better"
    assert HOSTILE in page.inner_text("body")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4


def test_an_execution_report_shows_the_rules_and_the_fills(page, tmp_path):
    traded(market_job(tmp_path))
    page.goto((tmp_path / "out/report.html").as_uri())
    assert "+416.67" in page.inner_text("#gain") and "Fills move no prices" in page.inner_text("header")
    assert page.inner_text("#rules .picked").split() == [
        "The",
        "policy",
        "+378.79",
        "+312.50",
        "1.45",
        "100.0%",
        "7.281",
    ]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
