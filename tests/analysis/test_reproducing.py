"""The command that a report gives for a result leads to that result."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import cache_tool
from analysis.reporting.reproducing import command_for
from cache_tool.cli.commands import app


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


def test_an_evaluations_command_keeps_its_fit_names_and_categories(workspace, images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stripes").symlink_to(images)
    (tmp_path / "groups.csv").write_text("category,class\nacross,0\ndown,1\ndown,2")
    line = "evaluate --backbone tests.kit:small_cnn --size 32 --fit pad --on mine=stripes --categories groups.csv"
    result = artifact_of(workspace, line)
    assert artifact_of(workspace, command_for(result).removeprefix("cachetool ")).path == result.path
