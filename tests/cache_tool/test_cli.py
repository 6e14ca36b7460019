import subprocess
import sys

import pytest

from tests.kit import run, run_json


def test_the_main_job_gives_one_json_object_a_command(workspace, images):
    recipe = ["--preset", "small", "--size", 32, "--width", 0.0625, "--epochs", 2, "--no-flip"]
    added = run_json(workspace, "data", "add", "animals", images, *recipe)
    assert (added["train"], added["test"], added["recipe"]["flip"]) == (60, 15, False)
    trained = run(workspace, "followup", "--erf", 11, "--dataset", "animals", "--scramble", "global")
    assert "Recipe of animals" in trained.stderr and "Plan: about" in trained.stderr
    assert run_json(workspace, "extract", "--erf", 11, "--dataset", "animals")["images_per_second"] > 0
    result = run_json(workspace, "followup", "--erf", 11, "--dataset", "animals", "--scramble", "global")
    assert f"{result['accuracy']:.1%}" in trained.stdout and result["path"] in trained.stdout
    rows = run_json(workspace, "list")["rows"]
    assert [row["name"].split("/")[0] for row in rows] == ["datasets", "images", "bases", "caches", "followups"]
    assert (rows[-1]["parents"], rows[-1]["accuracy"]) == ([rows[-2]["name"]], result["accuracy"])


@pytest.mark.parametrize(
    "command", ["--help", "list", "data list", "followup --dataset tiny", "extract --dataset tiny"]
)
def test_help_list_and_a_repeated_command_import_nothing_heavy(finished, command):
    script = (
        "import atexit, sys; from cache_tool.cli.main import main\n"
        "atexit.register(lambda: print(sorted({'torch', 'numpy', 'matplotlib', 'dask'} & set(sys.modules)))); main()"
    )
    arguments = [*command.split(), "--workspace", str(finished.path)] if command != "--help" else [command]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --dataset nope", "cachetool data add nope PATH"),
        ("train --dataset tiny --erf 12", "--erf 12 is not known"),
        ("train --dataset tiny --seeds 0", "--seeds must be"),
        ("train --dataset tiny --device tpu", "--device 'tpu'"),
        ("followup --dataset tiny --scramble tiles:3", "These do: 1, 2, 4"),
        ("followup --dataset tiny --kind deep", "--kind 'deep'"),
        ("ablate --dataset tiny --conditions spacial", "Did you mean spatial"),
        ("extract --dataset tiny --backbone timm:resnet18", "needs --layer"),
        ("mirc --dataset tiny --class acros", "Did you mean across"),
        ("rsa --dataset tiny --stimuli nowhere", "--stimuli"),
        ("data add x nowhere", "does not exist"),
        ("remove nothing", "no artifact"),
    ],
)
def test_a_mistake_gives_one_message_and_no_traceback(finished, command, message):
    done = run(finished, *command.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_remove_asks_first_and_verify_fails_on_damage(trained):
    (cache,) = trained.folders("caches")
    (cache / "test/labels/c.0").unlink()
    checked = run(trained, "verify", "--no-repair")
    assert (checked.returncode, "test/labels/c.0 is missing" in checked.stdout) == (1, True)
    assert "--yes" in run(trained, "remove", cache.name, input="").stderr
    assert "followups/tiny-erf11" in run(trained, "remove", cache.name, input="n\n").stderr
    assert cache.exists()
    assert "Removed" in run(trained, "remove", cache.name, input="y\n").stdout
    assert not cache.exists()
