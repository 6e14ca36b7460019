"""The registry of stored types."""

import json
import subprocess
import sys
from importlib import import_module

import pytest

import cache_tool
from cache_tool.artifacts.records import KINDS, PACKAGES, TYPES, stored_type
from cache_tool.artifacts.step import Step
from tests.kit import ROOT


def test_the_registry_names_every_step_and_its_kind_and_nothing_that_is_gone():
    registered = set(map(stored_type, TYPES))
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("steps.py")]
    modules = [import_module(".".join(file.relative_to(ROOT).with_suffix("").parts)) for file in files]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    steps = {step for step in classes if issubclass(step, Step) and "kind" in vars(step)}
    assert steps <= registered and {step.kind for step in steps} <= set(KINDS) and len(registered) == len(TYPES)


UPKEEP = """
import json, sys, cache_tool
workspace = cache_tool.Workspace(sys.argv[1])
listed, checked = cache_tool.list_artifacts(workspace), cache_tool.verify(workspace, repair=False)
print(json.dumps([[row["name"] for row in rows] for rows in (listed, checked, cache_tool.prune(workspace)["rows"])]))
"""


@pytest.mark.parametrize("name", ["analysis", "followup"])
def test_a_users_module_that_shadows_a_package_is_named_never_run_and_hides_nothing(trained, tmp_path, name):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('It was run.')")
    names = [row["name"] for row in cache_tool.list_artifacts(trained)]
    (trained.folders("followups")[0] / "curve.csv").unlink()
    here = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", UPKEEP, trained.path], **here)
    assert json.loads(done.stdout) == [names, names[-1:], []]
    assert f"{name}.py shadows" in done.stderr
    done = subprocess.run([sys.executable, "-m", "cache_tool", "list"], **here)
    assert done.returncode == 1 and f"{name}.py shadows" in " ".join(done.stderr.split())
