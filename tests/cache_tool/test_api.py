import inspect
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import analysis
import cache_tool
import followup
from cache_tool import CachetoolError, DamageError, InputError
from cache_tool.artifacts.records import from_record
from cache_tool.errors import for_caller
from cache_tool.networks.freezing import freeze
from followup.scrambles import Scramble
from tests.kit import ROOT, run_json


def test_exports_show_in_dir_with_their_real_signatures():
    assert {"rsa", "rdm", "study"} <= set(dir(analysis)) and "ablate" in dir(followup)
    assert {"erf", "layer", "workers"} <= set(inspect.signature(cache_tool.extract).parameters)
    with pytest.raises(InputError, match="Did you mean seeds"):
        cache_tool.train(None, "tiny", seedss=2)


def test_mypy_sees_the_exports_and_their_options(tmp_path):
    lines = ["import cache_tool", "cache_tool.extrct", "cache_tool.train(cache_tool.Workspace(), 'd', seeds='two')"]
    lines += ["cache_tool.train(cache_tool.Workspace(), 'd', seeds=2).path.name"]
    quick = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--config-file="]
    command = [sys.executable, "-m", "mypy", *quick, "--cache-dir", tmp_path, "-c", "\n".join(lines)]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in found.splitlines() if ": error" in line] == ["2", "3"]


def test_numpys_values_give_the_same_results(trained):
    usual = followup.train_followup(trained, "tiny", learning_rate=0.01, epochs=1)
    given = {"erf": np.array([11]), "seed": np.int64(0), "learning_rate": np.float32(0.01), "epochs": np.uint8(1)}
    assert followup.train_followup(trained, "tiny", **given).path == usual.path
    order = np.arange(16)[::-1]
    assert (
        np.load(followup.train_followup(trained, "tiny", scramble=order, **given).path / "permutation.npy") == order
    ).all()
    assert (
        followup.permutation("global", np.array([4, 4]), np.int32(1)) == followup.permutation("global", (4, 4), 1)
    ).all()


def test_python_errors_name_keywords_and_leave_names_and_commands_alone(finished):
    with pytest.raises(InputError, match=r"^`min_f1` must be"):
        analysis.classes(finished, "tiny", min_f1=2)
    untouched = "/a/--b c--d 'x --seed' `cachetool data add --replace`"
    assert for_caller(f"--class: {untouched}") == f"`class_`: {untouched}"


def test_no_result_stands_for_several(trained):
    bases = cache_tool.train(trained, "tiny", seeds=2)
    for read in (lambda: bases.path, lambda: bases.accuracy, lambda: cache_tool.load_base(bases)):
        with pytest.raises(InputError, match="There are 2 results"):
            read()
    assert bases.table["accuracy"].tolist() == [cache_tool.train(trained, "tiny", seed=n).accuracy for n in (0, 1)]
    assert [str(one.path) for one in bases] == bases.table["path"].tolist()
    printed = run_json(trained, "train", "--dataset", "tiny", "--seeds", 2)
    assert (printed["path"], printed.get("accuracy"), printed["rows"]) == (None, None, bases.rows)


def test_a_notebook_shows_a_bar_and_a_table_with_names_as_text(images, tmp_path):
    rows = "".join(f"{file},<b>{file.parent.name}\n" for file in images.glob("*/*"))
    (tmp_path / "table.csv").write_text(f"path,label\n{rows}")
    code = """import cache_tool, IPython.display
shown, display = [], IPython.display.display
IPython.display.display = lambda bar, **named: shown.append(bar.data) or display(bar, **named)
cache_tool.add_data(cache_tool.Workspace("w"), "d", "table.csv")"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in (code, "print(shown)")])
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "<td>&lt;b&gt;across</td>" in notebook.cells[0].outputs[-1].data["text/html"]
    assert '<progress max="75"' in notebook.cells[1].outputs[0].text


def test_a_dataloaders_default_workers_read_the_same_and_notice_damage(trained):
    artifact = cache_tool.extract(trained, "tiny")
    train = cache_tool.open_cache(artifact).train.view(1)
    alone, forked = (torch.cat([maps for maps, _ in DataLoader(train, 16, num_workers=n)]) for n in (0, 2))
    assert alone.equal(forked)
    (artifact.path / "train/features/c.0.0.0.0.0").unlink()
    with pytest.raises(DamageError):
        list(DataLoader(train, 16, num_workers=1))


UNCHANGED = """
import os, resource, sys, warnings
import numpy as np, psutil, torch, torch._dynamo, zarr, scipy.optimize
from PIL import Image
import cache_tool
from cache_tool.system.process import reusing_memory

def state():
    limits = Image.MAX_IMAGE_PIXELS, resource.getrlimit(resource.RLIMIT_NOFILE), torch.get_num_threads()
    return [*limits, list(warnings.filters), list(sys.path), dict(os.environ)]

resource.setrlimit(resource.RLIMIT_NOFILE, (500, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before, workspace = state(), cache_tool.Workspace("w")
cache_tool.add_data(workspace, "d", sys.argv[1], preset="small", size=32, views=1)
cache_tool.extract(workspace, "d", backbone="mine:make", layer="0")
assert state() == before
with reusing_memory():  # A large job, one of whose small objects outlives it.
    large, lasting = np.ones(80_000_000), [np.ones(500_000) for _ in range(20)]
    del large
resident = psutil.Process().memory_info().rss
np.ones(60_000_000)
assert psutil.Process().memory_info().rss < resident + 1e8
"""


def test_a_call_leaves_the_process_as_it_was(images, tmp_path):
    (tmp_path / "mine.py").write_text("from torch import nn\nmake = lambda: nn.Sequential(nn.Conv2d(3, 8, 8, 8))")
    done = subprocess.run([sys.executable, "-P", "-c", UNCHANGED, images], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_unknown_type_or_scramble_is_an_error():
    with pytest.raises(CachetoolError, match="'Future'"):
        from_record({"type": "Future"})
    with pytest.raises(InputError, match="'spiral' is not known"):
        Scramble("spiral")


@pytest.mark.parametrize("fault", ["gone", "changed"])
def test_a_torch_without_its_private_operators_gives_the_same_maps(monkeypatch, fault):
    if fault == "gone":
        monkeypatch.setattr("cache_tool.networks.onednn._OPERATORS", ("_renamed",))
    else:
        monkeypatch.setattr(torch.ops.mkldnn, "_reorder_convolution_weight", lambda weight: weight)
    trunk, images = cache_tool.BaseNet(11, 3, 0.125).eval().trunk, torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(freeze(trunk, images)(images), trunk(images), atol=1e-5, rtol=1e-4)
