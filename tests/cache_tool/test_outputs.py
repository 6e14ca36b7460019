"""No command's output replaces what somebody else wrote or edited."""

import os
import shutil

import numpy as np
import pytest

import analysis
import cache_tool
from cache_tool import InputError, Workspace
from cache_tool.system.files import files_under, fingerprint
from tests.kit import small_cnn, tree

FORMATS = ["npz", "csv", "zarr"]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """``features`` of two or of three images, in one workspace."""
    folder = tmp_path_factory.mktemp("exports")

    def features(output, count=2, **options):
        images = folder / str(count)
        if not images.exists():
            tree(images, [f"{number}.png" for number in range(count)])
        options |= {"backbone": small_cnn(), "size": 32, "layer": "late", "output": output}
        return cache_tool.features(Workspace(folder / "workspace"), images, **options)

    return features


def contents(path):
    return [file.read_bytes() for file in (files_under(path) if path.is_dir() else [path])]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("edited", [False, True])
def test_a_foreign_or_edited_output_is_only_replaced_on_request(export, tmp_path, suffix, edited):
    output = tmp_path / f"out.{suffix}"
    if edited:
        export(output)
    file = output / "zarr.json" if suffix == "zarr" else output
    file.parent.mkdir(exist_ok=True)
    with file.open("a") as opened:
        opened.write('{"attributes": {"layers": ["late"]}}')
    before = contents(output)
    with pytest.raises(InputError, match="`replace`"):
        export(output)
    assert contents(output) == before and os.listdir(tmp_path) == [output.name]
    export(output, replace=True)
    assert contents(output) != before


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_stays_ours_when_it_is_touched_or_moved(export, tmp_path, suffix):
    export(tmp_path / f"first.{suffix}")
    output = (tmp_path / f"first.{suffix}").rename(tmp_path / f"out.{suffix}")
    before = contents(output)
    os.utime(output, (1, 1))
    output.chmod(0o700)
    export(output)
    assert output.stat().st_mtime == 1
    export(output, 3)
    assert contents(output) != before and output.stat().st_mode & 0o777 == 0o700


def test_an_export_of_which_only_the_size_and_time_are_recorded_is_ours(export, tmp_path):
    output = tmp_path / "out.npz"
    first = export(output)
    records, stat = Workspace.holding(first).path / ".exports", output.stat()
    shutil.rmtree(records)
    records.mkdir()
    stamp = fingerprint([first.id, first.manifest["created"], [(stat.st_size, stat.st_ctime_ns)]])
    (records / fingerprint(str(output))).write_text(stamp)
    export(output, 3)
    assert len(np.load(output)["late"]) == 3


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_output_is_written_through_a_link_and_a_killed_one_is_cleared(export, tmp_path, suffix):
    link, target = tmp_path / f"link.{suffix}", tmp_path / "disk/store[1]"
    (tmp_path / "disk/.store[1].0123abcd/new").mkdir(parents=True)
    (tmp_path / "disk/.store[1].20240101").write_text("a backup")
    link.symlink_to(target)
    for count in (2, 3):
        export(link, count)
    export(tmp_path / f"plain.{suffix}", 3)
    assert link.is_symlink() and contents(target) == contents(tmp_path / f"plain.{suffix}")
    assert sorted(os.listdir(target.parent)) == [".store[1].20240101", "store[1]"]


def test_an_edited_report_is_only_replaced_on_request(trained, tmp_path):
    analysis.report(trained)
    moved = Workspace(trained.path.rename(tmp_path / "moved"))
    cache_tool.remove(moved, moved.folders("followups")[0])
    page = analysis.report(moved)
    page.write_text(edited := page.read_text() + "<p>My reading of this</p>")
    with pytest.raises(InputError, match="`replace`"):
        analysis.report(moved)
    assert page.read_text() == edited != analysis.report(moved, replace=True).read_text()
