"""Every sample in the README and docs, and every example, on a tiny recipe."""

import doctest
import json
import os
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import analysis
import cache_tool
from cache_tool.artifacts.records import PACKAGES
from cache_tool.cli.commands import app
from cache_tool.data.scanning import list_dataset
from cache_tool.public import described_arguments
from cache_tool.recipe import PRESETS, make_recipe
from cache_tool.training.predictions import load_predictions
from docs import make_reference
from tests.kit import ROOT, TINY, run, run_json, stripes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the files that the samples name."""
    folder = tmp_path_factory.mktemp("home")
    photos = stripes(folder / "photos", ("zebra", "horse", "eyeglasses"))
    shutil.copy(photos / "zebra/00.png", folder / "picture.jpg")
    shutil.copytree(photos / "horse", folder / "stimuli")
    stripes(folder / "sketches", ("Zebra", "horse", "unicorn"), 6)
    (folder / "pairs.csv").write_text("theirs,ours\nunicorn,horse\n")
    places = np.arange(25)
    np.savetxt(folder / "ratings.csv", np.abs(places - places[:, None]), delimiter=",")
    return folder


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.delenv("CACHETOOL_WORKSPACE", raising=False)
    monkeypatch.setattr("cache_tool.training.settings.MOST_EPOCHS", 1)
    monkeypatch.setattr("analysis.methods.mirc.steps.CLUSTER_IMAGES", 1)
    monkeypatch.setattr("analysis.methods.mirc.summary.GALLERY_IMAGES", 1)
    tiny = make_recipe(**TINY | {"epochs": 8})  # Follow-ups then score 80% or more, well clear of ``learned``.
    for name in PRESETS:
        monkeypatch.setitem(PRESETS, name, tiny)
    cache_tool.add_data(cache_tool.Workspace(), "animals", "photos")


def files(result):
    return {file.name for row in [result, *result.get("rows", [])] for file in Path(row.get("path") or "-").glob("*")}


def learned(rows):
    return max(row["accuracy"] for row in rows) > 0.5


def result_of(words):
    """What a command prints as JSON, with the ``words`` that gave it."""
    return json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout) | {"words": words}


def shuffling_costs_only_where_it_can(result):
    """Changing the pixels costs something, and shuffling a map that only 1x1 units read costs nothing."""
    changed = [row for row in result["rows"] if row["change"] != "none" and row["similarity"] is not None]
    pixels = [row["similarity"] for row in changed if row["layer"] == "pixels"]
    late = [row["similarity"] for row in changed if row["source"] == "erf11" and row["layer"] in ("unit5", "unit10")]
    return min(pixels) < 0.95 and late == pytest.approx([1] * len(late))


def maps_the_class_asked_for(result):
    """The picture is of a zebra, so the same command for a horse must give another class and less evidence."""
    words = result["words"]
    place = words.index("--class") if "--class" in words else len(words)
    zebra, horse = result["rows"][0], result_of([*words[:place], "--class", "horse", *words[place + 2 :]])["rows"][0]
    named = [zebra["class"], horse["class"], horse["predicted"]] == ["zebra", "horse", "zebra"]
    return named and horse["logit"] < zebra["logit"]


RSA_FILES = {"rdms.zarr", "stimuli.csv"} | ({"rdms.h5"} if find_spec("h5py") else set())
# What each command's result must show, on three easy classes.
RIGHT = {
    "data": lambda found: len(found["rows"]) == 3 or found["rows"][0]["classes"] == 3,
    "train": lambda found: learned([found]) and {"weights.safetensors", "curve.csv"} <= files(found),
    "extract": lambda found: found["precision"]["error"] < 0.01 and {"train", "test"} <= files(found),
    "followup": lambda found: learned(found["rows"]) and "predictions.npz" in files(found),
    "ablate": lambda found: learned(found["rows"]) and {"results.csv", "differences.csv"} <= files(found),
    "classes": lambda found: len(found["rows"]) == 6 and {"classes.csv", "tests.csv"} <= files(found),
    "rsa": lambda found: found["rows"][-1]["r2"] > 0 and files(found) >= RSA_FILES,
    "mirc": lambda found: len(found["rows"]) == 3 and {"levels.csv", "mircs.csv"} & files(found),
    "study": lambda found: len(found["results"]) == 4 if found["path"] else found["seconds"] > 0,
    "report": lambda found: Path(found["path"]).read_text().count("<img") > 10,
    "list": lambda found: {row["state"] for row in found["rows"]} == {"ok"},
    "features": lambda found: found["rows"][0]["shape"][0] == 75 and Path(found["output"]).exists(),
    "evaluate": lambda found: (
        found["rows"][0]["accuracy"] > 1 / 3 and {"predictions.csv", "confusions.png"} <= files(found)
    ),
    "reliance": shuffling_costs_only_where_it_can,
    "evidence": maps_the_class_asked_for,
    "prune": lambda found: not found["rows"],
    "verify": lambda found: found["ok"] and not found["rows"],
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_give_their_results_and_links_lead_somewhere(page, tmp_path):
    text, names = page.read_text(), {}
    if page.name == "reference.md":
        names = {"workspace": cache_tool.Workspace(), "np": np, "torch": torch}
        names |= {name: import_module(name) for name in PACKAGES}
    for language, sample in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S):
        if language == "text" or re.match(r"# (Needs a (download|cluster|GPU)|analysis/|cache_tool/)", sample):
            continue
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(sample, names, page.name, None, 0)
            assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
            names = test.globs
        elif language == "toml":
            (tmp_path / "cachetool.toml").write_text(sample)
            assert cache_tool.list_data(cache_tool.Workspace(tmp_path))[0]["recipe"]["epochs"] == 30
        elif language == "csv":
            (tmp_path / "sample.csv").write_text(sample)
            assert all(entry.group for entry in list_dataset(tmp_path / "sample.csv").entries)
        else:
            for program, *words in (shlex.split(line, comments=True) for line in sample.splitlines()):
                assert program == "cachetool"
                shown = CliRunner().invoke(app, words, catch_exceptions=False)
                assert shown.exit_code == 0 and RIGHT[words[0]](result_of(words)), words
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-").replace("'", "") for heading in headings], anchor


@pytest.mark.parametrize(
    ("example", "arguments", "printed"),
    [
        ("own_followup", "animals", r"base +\d.*\nspatial +\d.*\ntest-global +\d"),
        ("own_backbone", "animals", r"(?s)/early +base.*/late +test-global"),
        ("paper_grid", "--sketchy photos --imagenet photos --dry-run", r"sketchy needs about .*\nimagenet needs"),
    ],
)
def test_examples_run(example, arguments, printed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [example, *arguments.split()])
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)


def test_the_reference_is_current_and_describes_every_argument():
    assert make_reference.PAGE.read_text() == make_reference.page(), "Run python docs/make_reference.py."
    for name, export in make_reference.exports():
        assert list(described_arguments(export)) == [one.name for one in make_reference.parameters(export)], name
        assert isinstance(export, type) or "\nReturns:\n" in export.__doc__.replace("    ", ""), name


def worked_example():
    """The architecture page's code, by the file that it belongs in."""
    return dict(
        re.findall(r"^```python\n# (\S+)\n(.*?)^```$", (ROOT / "docs/architecture.md").read_text(), re.M | re.S)
    )


def test_the_worked_analysis_is_a_plain_function_that_needs_no_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "counting"}
    exec(worked_example()["analysis/methods/tally/counting.py"], names)
    strongest = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    strongest[0].weight.data = 5 * torch.eye(3)[..., None, None]
    model = cache_tool.open_model(strongest, size=16, classes=["red", "green", "blue"])
    colours = torch.tensor([[0.9, 0, 0], [0.8, 0, 0], [0, 0, 0.9], [0, 0.1, 0]])
    result = names["count_answers"](model, colours[..., None, None] + 0.05 * torch.eye(16), least=0.6)
    assert result.rows == [{"class": "red", "count": 2}, {"class": "blue", "count": 1}]
    assert [bar.get_width() for bar in result.plot().axes[0].patches] == [2, 1] and not list(tmp_path.iterdir())


def test_the_worked_analysis_becomes_a_command_an_artifact_and_a_part_of_the_report(trained, tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package)
    (folder := tmp_path / "analysis/methods/tally").mkdir()
    (folder / "__init__.py").touch()
    for name, code in worked_example().items():
        with (tmp_path / name).open("a") as file:
            file.write(code)
    extended = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    result = run_json(trained, "tally", "tiny", "--dataset", "tiny", "--least", 0.25, **extended)
    predicted, _ = load_predictions(cache_tool.train(trained, "tiny", erf=11))
    assert [row["count"] for row in result["rows"]] == np.unique(predicted, return_counts=True)[1].tolist()
    page = Path(run_json(trained, "report", **extended)["path"]).read_text()
    assert "erf11 answers for 15 of 15 images" in page
    words = shlex.split(re.search("cachetool (tally [^<\n]*)", page)[1])
    again = run(trained, *words, "--json", env=extended["env"] | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert json.loads(again.stdout)["path"] == result["path"] and not re.search(r" (torch|numpy)\n", again.stderr)
    with (folder / "counting.py").open("a") as file:
        file.write("# Edited.")
    listed = run_json(trained, "list", **extended)["rows"]
    assert [row["superseded"] for row in listed if row["path"] == result["path"]] == [True]
    assert "erf11 answers for" in analysis.report(trained).read_text()  # Also where the command is unknown.


def test_the_tutorial_finds_that_positions_matter_for_digits(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    nbclient.NotebookClient(
        notebook, skip_cells_with_tag="needs-a-download", resources={"metadata": {"path": tmp_path}}
    ).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert int(re.search(r"Positions are worth (-?\d+)", printed)[1]) > 5
    assert "Positions are used" in (tmp_path / "tutorial-workspace/report.html").read_text()
