"""The report's words, and its player in a real browser."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codrive.pipeline.report.verdicts import headline, verdicts


def answers(metric, own, frozen, recorded, interval=None):
    cells = {
        "codrive": {metric: {"value": own, "reason": "it is grey"}},
        "frozen": {metric: {"value": frozen, "interval": interval, "cases": 9}},
        "recorded": {metric: {"value": recorded}},
    }
    return verdicts(cells)


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        (("ade", 0.6, 5.0, 0.5), "about as good as the recording"),
        (("ade", 7.0, 5.0, 0.5), "worse than a frozen frame"),
        (("hit", 0.6, 0.3, 0.9), "halfway"),
        (("hit", 0.3, 0.3, 0.9), "no better than a frozen frame"),
        (("fdd", 1500, 2000, None), "nearer to a frozen frame"),
        (("cd", 1.0, 1.2, 1.1, [1.0, 1.4]), "cannot tell"),
        (("ade", 0.0, 0.0, 0.1), "cannot tell"),  # the vehicles stand still
        (("ade", None, 5.0, 0.5), "undefined, because it is grey"),
    ],
)
def test_the_model_is_placed_between_the_frozen_frame_and_the_recording(scores, words):
    (verdict,) = answers(*scores)
    assert verdict.words.startswith(words)


def test_the_headline_gives_the_bad_news_too():
    both = [*answers("hit", 0.1, 0.3, 0.9), *answers("ade", 0.5, 5, 0.5), *answers("cd", 1, 1, 1)]
    assert list(headline(both).items()) == [
        ("about as good as the recording", ["following the path"]),
        ("worse than a frozen frame", ["showing the other vehicle"]),
    ]


@pytest.mark.slow
def test_the_player_works_from_disk_in_a_browser(workspace):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    caption = "<img src=x onerror=\"document.title='hacked'\"><b>bold</b>"
    Path("data/captions.parquet").unlink()
    pq.write_table(pa.table({"id": ["clip"], "caption": [caption]}), "data/captions.parquet")
    workspace.run("rm", "-r", "reports/index.html", "reports/assets")
    workspace.run("codrive", "stage", "report")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path("reports/index.html").absolute().as_uri())
        page.wait_for_function("document.querySelector('#time').value > 2")

        def tiles_at(frame):
            page.fill("#time", str(frame))
            expect(page.locator("#clock")).to_have_text(f"{frame / 10} s")
            page.wait_for_function("!document.querySelector('video').seeking")
            return [tile.screenshot() for tile in page.locator("#views canvas").all()]

        early = tiles_at(1)
        expect(page.locator("#pause")).to_have_text("Play")
        late = tiles_at(8)
        assert len(set(early + late)) == 8  # two vehicles, generated and recorded, at two times
        page.select_option("#method", "frozen")
        frozen = tiles_at(8)
        assert frozen[2:] == late[2:]
        assert set(frozen[:2]).isdisjoint(late)
        page.check("#all-views")
        expect(page.locator("#views canvas")).to_have_count(12)
        page.locator("#long ~ .worst button").first.click()
        expect(page.locator("#time")).to_have_attribute("max", "16")

        assert caption in page.inner_text("body")
        assert page.title() == "CoDrive report"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not errors
