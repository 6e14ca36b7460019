"""The command that a report gives for a result leads to that result."""

import json
import re
import shlex
import shutil

import pytest
import torch
from typer.testing import CliRunner

import analysis
import cache_tool
from analysis.reporting.reproducing import command_for
from cache_tool.cli.commands import app
from tests.kit import small_cnn


def artifact_of(workspace, line):
    words = [*shlex.split(line), "--json", "--workspace", str(workspace.path)]
    return cache_tool.Artifact.open(json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["path"])


@pytest.mark.parametrize(
    "line",
    [
        "followup --scramble none --scramble local:2 --learning-rate 0.01,0.02 --epochs 1",
        "followup --kind linear --no-cache --optimizer adamw --validation --followup-seeds 2 --epochs 1",
        "ablate --conditions test-global --repeats 2 --no-curve --permutation-seed 3",
        "ablate --conditions base --epochs 1 --backbone tests.kit:small_cnn --layer early --layer late "
        "--size 32 --mean 0.5 --mean 0.4,0.3 --std 0.25",
    ],
)
def test_a_results_command_gives_the_same_result(trained, line):
    result = artifact_of(trained, f"{line} --dataset tiny")
    assert artifact_of(trained, command_for(result).removeprefix("cachetool ")).path == result.path


OWN = "--backbone tests.kit:small_cnn --size 32"


@pytest.fixture
def files(images, tmp_path, monkeypatch):
    """The present folder has the files that commands name."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stripes").symlink_to(images)
    (tmp_path / "down").symlink_to(images / "down")
    shutil.copy(images / "down/00.png", "one.png")
    (tmp_path / "groups.csv").write_text("category,class\nacross,0\ndown,1\ndown,2")
    (tmp_path / "names.txt").write_text("across\ndown\nplain")
    for name in "ab":
        torch.save({key: value + (name == "b") for key, value in small_cnn().state_dict().items()}, f"{name}.pt")


@pytest.mark.parametrize(
    "line",
    [
        f"evaluate {OWN} --fit pad --on mine=stripes --categories groups.csv",
        f"evaluate {OWN} --on stripes --classes names.txt",
        "evaluate --dataset tiny --on mine=stripes,tiny --conditions base,test-global --repeats 2",
        f"reliance mine=stripes down {OWN} --weights a.pt,late=b.pt --change mirror,blur:1.5 --limit 12",
        "reliance stripes --dataset tiny --layer unit5 --grid 2,4 --repeats 2 --permutation-seed 3 --limit 6",
        f"reliance down {OWN.replace('tests', 'mine=tests')} --layer early --grid 2 --categories groups.csv --limit 6",
    ],
)
def test_a_whole_networks_command_keeps_its_names_files_and_changes(trained, files, line):
    result = artifact_of(trained, line)
    assert artifact_of(trained, command_for(result).removeprefix("cachetool ")).path == result.path


def test_the_report_shows_one_network_under_each_readout_and_input(workspace, files, images):
    examples = [f"{images / name}/0{number}.png,{name}" for name in ("across", "down") for number in (1, 2)]
    (workspace.path.parent / "examples.csv").write_text("\n".join(["path,label", *examples]))
    ways = ["", "--examples examples.csv", "--classes names.txt", "--fit pad"]
    results = [artifact_of(workspace, f"evidence one.png {OWN} {way}") for way in ways]
    page = analysis.report(workspace).read_text()
    lines = re.findall("cachetool (evidence [^<\n]*)", page)
    assert page.count("<img") == len(ways) and "<details>" not in page
    assert sorted(artifact_of(workspace, line).path for line in lines) == sorted(result.path for result in results)
