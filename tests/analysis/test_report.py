import base64
import csv
import html
import io
import math
import os
import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import analysis
import cache_tool
import followup
from analysis.reporting.answer import sentences
from analysis.reporting.layout import SECTIONS
from tests.kit import TINY, picture, placed, run, run_json, stripes

SCRIPT, FORMULA, DOLLARS = "<script>alert(1)</script>", "=1+1", r"$\frac$ 5$"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
STUDY = {"erf": "11,23,11-wide", "mirc_limit": 6, "max_boxes": 60, "min_f1": 0.0, "class_": "plain", "epochs": 10}


@pytest.fixture(scope="module")
def studied(tmp_path_factory, images):
    root = tmp_path_factory.mktemp("odd") / "images"
    workspace = cache_tool.Workspace(root.parent / "workspace")
    cache_tool.add_data(workspace, "odd", placed(root, (SCRIPT, FORMULA, "plain", DOLLARS)), **TINY | {"epochs": 8})
    cache_tool.add_data(workspace, "idle", images, **TINY)
    plan = analysis.study(workspace, "odd", dry_run=True, **STUDY)
    assert {folder.parent.name for folder in workspace.all_folders()} == {"datasets"}
    most = []

    class Watch(cache_tool.progress.Listener):
        def note(self, text):
            most.append(len(workspace.folders("caches")))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache_tool.progress, "listener", Watch())
        result = analysis.study(workspace, "odd", drop_caches=True, **STUDY)
    return workspace, plan, result, max(most)


def test_the_study_builds_its_plan_and_holds_one_cache_at_a_time(studied):
    workspace, plan, result, most_caches = studied
    assert plan["rows"] == result["rows"] and result["bytes"] < plan["bytes"]
    assert (most_caches, workspace.folders("caches")) == (1, [])
    assert analysis.study(workspace, "odd", **STUDY)["rows"] == []


def embedded(workspace, kind):
    page = (workspace.path / "report.html").read_text()
    return [base64.b64decode(data).decode() for data in re.findall(rf'href="data:{kind}[^,]*,([^"]*)"', page)]


def test_class_names_stay_text_in_figures_and_tables(studied):
    drawn = "\n".join(
        text for svg in embedded(studied[0], "image/svg") for text in ElementTree.fromstring(svg).itertext()
    )
    assert all(name in drawn for name in ("<scrip", FORMULA, DOLLARS))
    tables = embedded(studied[0], "text/csv") + [file.read_text() for file in studied[0].path.glob("*/*/*.csv")]
    cells = {cell for table in tables for row in csv.reader(io.StringIO(table)) for cell in row}
    assert {SCRIPT, f"'{FORMULA}", DOLLARS} <= cells and FORMULA not in cells


def test_the_reports_commands_name_the_results_that_it_shows(studied):
    commands = re.findall(
        r"^cachetool (\w+ --dataset odd .*)$", html.unescape((studied[0].path / "report.html").read_text()), re.M
    )
    paths = [run_json(studied[0], *shlex.split(command))["path"] for command in commands]
    assert sorted(paths) == sorted(studied[2]["results"].values())
    assert run(studied[0], "report").stderr == ""


@pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH or in $CHROMIUM")
@pytest.mark.parametrize("width", [1400, 375])
def test_the_page_renders_offline_without_errors(studied, width):
    events, address = [], (studied[0].path / "report.html").as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": width, "height": 900})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.on("request", lambda request: request.url.startswith(("data:", address)) or events.append(request.url))
        page.goto(address)
        of_the_paper = {name for name, section in SECTIONS.items() if section.paper} - {"datasets"}
        for name in (*of_the_paper, "scramble-size", "learning"):
            widths = page.eval_on_selector_all(f"#{name} img", "all => all.map(image => image.naturalWidth)")
            assert widths and min(widths) > 100, name
        assert page.inner_text("#not-run pre").splitlines() == [
            f"cachetool {command} --dataset idle --erf 11" for command in ("ablate", "classes", "rsa", "mirc")
        ]
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, width]
        assert SCRIPT in page.inner_text("body")
    assert events == []


def test_datasets_are_compared_and_earlier_results_stay(trained, tmp_path):
    folder = stripes(tmp_path / "more", "abcd", 15)
    options = {"erf": 11, "conditions": "base,spatial,test-global", "curve": False}
    cache_tool.add_data(trained, "more", folder, **TINY | {"epochs": 1})
    result = followup.ablate(trained, ["tiny", "more"], epochs=1, **options)
    first, second = (
        followup.ablate(trained, name, epochs=1, **options).summary["means"][0] for name in ("tiny", "more")
    )
    between = result.summary["between"][0]
    assert between["difference"] == pytest.approx(first["accuracy"] - second["accuracy"])
    assert between["high"] - between["difference"] == pytest.approx(
        math.hypot(first["high"] - first["accuracy"], second["accuracy"] - second["low"])
    )
    page = analysis.report(trained).read_text()
    assert page.count('class="answer"') == 2 and "The datasets side by side" in page and "<mark>" not in page
    assert f"erf11 scores {first['accuracy']:.1%} by itself" in page
    assert "<details>" not in page
    followup.ablate(trained, "more", epochs=1, **options | {"conditions": "base,pointwise"})
    followup.ablate(trained, "more", **options | {"conditions": "base", "erf": "11,11-wide"})
    page = analysis.report(trained).read_text()
    folded = re.findall("<details>(.*?)</details>", page, re.S)
    assert any("pointwise" in part for part in folded) and not any("test-global" in part for part in folded)
    assert "A wide base has" in page and not any("A wide base has" in part for part in folded)
    assert any("erf11-wide" in part for part in folded)
    picture(folder / "a/new.png")
    page = analysis.report(trained, dataset="more").read_text()
    assert page.count('class="answer"') == 1 < page.count("<mark>From an earlier set of images.")


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "cannot tell"),
        ({"test-global": (-0.3, -0.2)}, "Positions are used."),
        (
            {"test-global": (-0.3, -0.2), "orderless": (-0.04, 0.01)},
            "no evidence that positions help: they are worth at most 4.0",
        ),
        ({"orderless": (-0.3, -0.2)}, "worth 25.0 points (20.0 to 30.0)"),
    ],
)
def test_the_answer_claims_only_what_an_interval_supports(changes, verdict):
    rows = [
        {"source": "s", "condition": name, "difference": sum(ends) / 2, "low": ends[0], "high": ends[1]}
        for name, ends in changes.items()
    ]
    summary = {"means": [{"source": "s", "condition": "base", "seeds": 1}], "differences": rows, "curve": []}
    assert verdict in sentences(summary, None, "s", "", 100)[0]
