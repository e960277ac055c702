"""A survey of loops that hang together."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from fast_plant import FastLoop, export, tags
from support import refusal
from wakeline import survey
from wakeline.compute.lag import first_order_lag

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]
HOURS = 16


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """TIC1 rings, and its output loads TIC2. TIC3 is sluggish, LIC4 takes up surges, and TIC3 is the master of FIC5."""
    folder = tmp_path_factory.mktemp("site")
    first = FastLoop(gain=0.5, integral_time=12, steps=0.1).run(HOURS, 1)
    second = FastLoop(gain=1, integral_time=130, steps=0.1).run(HOURS, 2, load=3 * (first[2] - first[2].mean()))
    third = FastLoop(gain=0.3).run(HOURS, 3)
    surge = FastLoop(gain=0.3, integral_time=np.inf, lag=0, steps=3).run(HOURS, 4)
    slave = FastLoop(gain=0.5, integral_time=30, lag=30, dead_time=10).run(HOURS, 5, wanted=third[2])
    loops = {"TIC1": first, "TIC2": second, "TIC3": third, "LIC4": surge, "FIC5": slave}
    file = export(folder, {tag: own for name, signals in loops.items() for tag, own in tags(name, signals).items()})
    return folder / "out", {loop.measurement[:4]: loop for loop in survey(str(file), folder / "out").loops}


def test_a_swing_is_traced_to_its_source_and_only_that_loop_is_told_to_retune(site):
    source, other = site[1]["TIC1"], site[1]["TIC2"]
    assert source.oscillation_source == other.oscillation_source == "TIC1.PV" and "TIC2.PV" in source.neighbours
    assert "TIC1.PV" in other.health.advice and not other.health.step
    assert "TIC1.PV" not in other.neighbours


def test_a_cascade_is_found_and_a_surge_volume_is_left_calm(site):
    out, loops = site
    assert {name: loop.master for name, loop in loops.items() if loop.master} == {"FIC5": "TIC3.PV"}
    assert [name for name, loop in loops.items() if loop.is_a_surge_volume] == ["LIC4"]
    assert loops["LIC4"].cause == "surge_volume" and not loops["LIC4"].proposed
    report = (out / loops["LIC4"].report).read_text()
    assert "surge volume" in report and "Better than" not in report and "Proposed" not in report


def test_proven_gains_come_first_and_the_page_sorts(site):
    out, loops = site
    proven = [loop.verdict == "better" for loop in loops.values()]
    assert proven == sorted(proven, reverse=True) and loops["TIC3"].verdict == "better"
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.goto((out / "survey.html").as_uri())
        page.click("th:has-text('Loop')")
        names = page.locator("tbody td:nth-child(3) strong").all_inner_texts()
        assert names == sorted(f"{name}.PV" for name in loops) and page.locator("svg polyline").count() == 10


def test_tags_that_only_go_together_are_no_loops(tmp_path):
    random = np.random.default_rng(0)
    causes = 30 * first_order_lag(random.normal(size=(3, 30_000)), 1 / 400)
    signals = 50 + random.normal(size=(12, 3)) @ causes + 0.01 * random.normal(size=(12, 30_000))
    signals[1] = 2 * signals[0] + 0.01 * random.normal(size=30_000)
    file = export(tmp_path, {f"x{place}": signal for place, signal in enumerate(signals)})
    assert "No loop" in refusal(survey, str(file), tmp_path / "out")


def test_a_neighbour_is_named_though_its_own_steps_make_most_of_its_error(tmp_path):
    first = FastLoop(gain=0.3).run(HOURS, 1)
    second = FastLoop(gain=1, integral_time=130, steps=15).run(HOURS, 2, load=first[2] - first[2].mean())
    file = export(tmp_path, tags("TIC1", first) | tags("TIC2", second), 30)
    loops = {loop.measurement: loop.neighbours for loop in survey(str(file), tmp_path / "out").loops}
    assert loops == {"TIC1.PV": ["TIC2.PV"], "TIC2.PV": []}
