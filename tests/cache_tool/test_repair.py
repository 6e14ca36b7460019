import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import Artifact, CachetoolError, Workspace
from cache_tool.experiments.request import Request
from cache_tool.system.files import WEIGHTS
from cache_tool.training.learner import Learner
from tests.kit import TINY, flip_bit, run, stripes

TABLE = {"erf": 11, "conditions": "base,spatial"}


class Own(nn.Linear):
    def forward(self, maps):
        return super().forward(maps.mean((2, 3)))


@pytest.fixture(scope="module")
def busy(finished, tmp_path_factory):
    workspace = Workspace(shutil.copytree(finished.path, tmp_path_factory.mktemp("busy") / "workspace"))
    followup.train_followup(workspace, "tiny", network=Own, epochs=1)
    followup.ablate(workspace, "tiny", **TABLE)
    return workspace


@pytest.fixture
def copy(busy, tmp_path):
    return Workspace(shutil.copytree(busy.path, tmp_path / "copy"))


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *given: pytest.fail("a network was trained"))


def contents(workspace):
    return {file.read_bytes() for file in workspace.path.rglob("*") if file.is_file()}


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["edit", "delete", "stray", "copy"]), st.randoms()), min_size=1, max_size=6))
def test_whatever_was_done_verify_loses_no_sound_weights_and_no_file_of_anybodys(busy, changes):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(shutil.copytree(busy.path, Path(folder, "w")))
        artifacts = list(workspace.all_folders())
        precious = {file: file.read_bytes() for file in workspace.path.glob(f"*/*/{WEIGHTS}")}
        for number, (change, rng) in enumerate(changes):
            artifact = rng.choice(artifacts)
            file = rng.choice(sorted(file for file in artifact.rglob("*") if file.is_file()))
            if change == "delete":
                file.unlink()
                precious.pop(file, None)
                continue
            if change == "copy":
                file = shutil.copytree(artifact, artifact.with_name(f"Copy {number} of {artifact.name}")) / "notes"
            file = file.with_name(rng.choice(["notes.txt", "._notes", "a.csv"])) if change == "stray" else file
            with file.open("ab") as opened:
                opened.write(f"change {number}".encode())
            precious[file] = file.read_bytes()
        cache_tool.verify(workspace)
        assert set(precious.values()) <= contents(workspace)
        assert followup.ablate(workspace, "tiny", **TABLE).rows == followup.ablate(busy, "tiny", **TABLE).rows


@pytest.mark.parametrize("name", ["predictions.npz", "checksums.json", "manifest.json", "curve.csv"])
@pytest.mark.parametrize("kind", ["bases", "followups"])
def test_sound_weights_are_scored_again_and_never_trained_again(trained, no_training, kind, name):
    command = cache_tool.train if kind == "bases" else followup.train_followup
    before = command(trained, "tiny")
    predictions = (before.path / "predictions.npz").read_bytes()
    (before.path / name).unlink()
    (row,) = cache_tool.verify(trained)
    after = command(trained, "tiny")
    assert (after.manifest["weights"], after.accuracy) == (before.manifest["weights"], before.accuracy), row
    assert after.file("predictions.npz").read_bytes() == predictions
    assert {row["state"] for row in cache_tool.list_artifacts(trained)} == {"ok"}


def test_what_cannot_be_rebuilt_is_left_as_it_was(copy):
    (own,) = (folder for folder in copy.folders("followups") if "Own" in folder.name)
    flip_bit(own / "predictions.npz")
    before = {file.name: file.read_bytes() for file in own.iterdir()}
    done = run(copy, "verify")
    assert (done.returncode, "left as it was" in done.stdout, copy.drafts()) == (1, True, [])
    assert {file.name: file.read_bytes() for file in own.iterdir()} == before


def test_a_rebuilt_result_says_where_peoples_files_are(copy, no_training):
    (folder,) = copy.folders("ablations")
    (folder / "notes.txt").write_text("three days")
    (folder / "gains.svg").write_text("<svg>hours</svg>")
    (folder / "predictions.npz").unlink()
    (row,) = cache_tool.verify(copy)
    assert sorted(file.name for file in Path(row["kept"]).iterdir()) == ["gains.svg", "notes.txt"]
    assert (row["outcome"], cache_tool.verify(copy)) == ("rebuilt", [])


def test_an_edited_or_deleted_table_or_figure_blocks_no_command(copy, no_training):
    (folder,), (base,) = copy.folders("ablations"), copy.folders("bases")
    (folder / "gains.svg").write_text("<svg>hours</svg>")
    (base / "curve.csv").write_text("epoch;loss")
    done = run(copy, "verify")
    assert (done.returncode, done.stdout.count("kept as edited")) == (0, 2)
    (folder / "accuracy.csv").unlink()
    page = analysis.report(copy).read_text()
    assert all(words in page for words in ("gains.svg has changed", "accuracy.csv is missing", "curve.csv was edited"))


def test_remove_names_peoples_files_before_it_asks_and_keeps_them(copy):
    (folder,) = copy.folders("ablations")
    (folder / "notes.txt").write_text("three days")
    assert "notes.txt" in run(copy, "remove", folder, input="n\n").stderr
    assert (Path(cache_tool.remove(copy, folder)["kept"]) / "notes.txt").read_text() == "three days"


def test_remove_refuses_a_running_build_at_once(trained):
    step = Request.of(trained, "tiny", [23]).trial.source
    trained.draft(step.id).mkdir()
    with trained.lock(step.id), pytest.raises(CachetoolError, match="in use"):
        cache_tool.remove(trained, trained.draft(step.id))
    assert cache_tool.remove(trained, trained.draft(step.id))["removed"] and trained.drafts() == []


def test_an_error_of_the_system_is_not_damage(trained, images, monkeypatch):
    def refuse(*given):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    before = cache_tool.list_artifacts(trained)
    with monkeypatch.context() as patch:
        patch.setattr("cache_tool.artifacts.artifact.checksum", refuse)
        assert all(row["outcome"].startswith("not checked") for row in cache_tool.verify(trained))
    assert cache_tool.list_artifacts(trained) == before
    with monkeypatch.context() as patch, pytest.raises(OSError, match="open files"):
        patch.setattr("cache_tool.images.pictures.open", refuse, raising=False)
        cache_tool.add_data(trained, "again", images, skip_unreadable=True)

    def refuse_like_tensorstore(*given):
        raise ValueError(f"RESOURCE_EXHAUSTED: [OS error 24: {os.strerror(errno.EMFILE)}]")

    monkeypatch.setattr("cache_tool.system.store._open", refuse_like_tensorstore)
    with pytest.raises(OSError, match="open files"):
        cache_tool.open_cache(trained.folders("caches")[0])


def test_copies_and_finder_files_beside_artifacts_are_no_artifacts(trained):
    before, base = cache_tool.list_artifacts(trained), cache_tool.train(trained, "tiny").path
    for name in (f"Copy of {base.name}", f"old-{base.name[-16:]}", f"backup_{base.name}"):
        (shutil.copytree(base, base.with_name(name)) / WEIGHTS).write_text("mine")
    for folder in (base.parent, trained.path / ".building"):
        (folder / f"._{base.name}").write_bytes(b"\0\5\26\7")
    assert (cache_tool.list_artifacts(trained), cache_tool.verify(trained)) == (before, [])
    assert cache_tool.train(trained, "tiny").path == base


def test_a_kinds_folder_may_lead_to_another_disk(trained, tmp_path, monkeypatch):
    scratch, rename = shutil.move(trained.path / "caches", tmp_path / "scratch"), Path.rename
    (trained.path / "caches").symlink_to(scratch)

    def within_one_disk(source, target):
        if len({Path(path).resolve().is_relative_to(scratch) for path in (source, target)}) > 1:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", within_one_disk)
    assert cache_tool.remove(trained, next(Path(scratch).iterdir()))["removed"]
    flip_bit(cache_tool.extract(trained, "tiny").path / "test/labels/c.0")
    assert [row["outcome"] for row in cache_tool.verify(trained)] == ["rebuilt"]


@pytest.fixture
def as_nobody():
    """Root may write anywhere. The test's files must lie where others can reach them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        root = os.geteuid() == 0
        try:
            yield Path(folder), lambda: root and (os.setegid(4242), os.seteuid(65534))
        finally:
            if root:
                os.seteuid(0)
                os.setegid(0)
            for path in Path(folder).rglob("*"):
                path.chmod(0o755)


def test_a_read_only_workspace_gives_its_finished_results(as_nobody):
    folder, become = as_nobody
    workspace = Workspace(folder / "w")
    cache_tool.add_data(workspace, "d", stripes(folder / "images"), **TINY | {"epochs": 1})
    rows, page = followup.ablate(workspace, "d", epochs=1, **TABLE).rows, analysis.report(workspace)
    shutil.rmtree(workspace.path / ".locks")
    os.utime(folder / "images/down/00.png")  # As after a copy, which makes the scan look again.
    for path in (workspace.path, *workspace.path.rglob("*")):
        path.chmod(0o555)
    cache_tool.verify(workspace)
    become()
    assert followup.ablate(workspace, "d", epochs=1, **TABLE).rows == rows
    assert (analysis.report(workspace), cache_tool.verify(workspace)) == (page, [])
    with pytest.raises(CachetoolError, match="is read-only, and lacks bases"):
        cache_tool.train(workspace, "d", erf=23)


def test_a_groups_workspace_is_open_to_each_member_under_an_ordinary_umask(as_nobody):
    folder, become = as_nobody
    workspace, umask = Workspace(folder / "w"), os.umask(0o022)
    workspace.path.mkdir()
    os.chown(workspace.path, -1, 4242 if os.geteuid() == 0 else -1)
    workspace.path.chmod(0o775)
    cache_tool.add_data(workspace, "d", stripes(folder / "images"), **TINY | {"epochs": 1})
    first = followup.train_followup(workspace, "d", epochs=4)
    assert os.umask(umask) == 0o022
    assert all(path.stat().st_mode & 0o020 for path in workspace.path.rglob("*"))
    remove = cache_tool.remove
    become()
    assert remove(workspace, first.path)["removed"]
    assert Artifact.open(followup.train_followup(workspace, "d", epochs=4)).id == first.id


def test_a_study_reports_what_it_ran_although_the_recipe_changed_meanwhile(trained, images, monkeypatch):
    build = Request.build

    def and_change_the_recipe(*given, **options):
        built = build(*given, **options)
        cache_tool.add_data(trained, "tiny", images, epochs=7)
        return built

    monkeypatch.setattr(Request, "build", and_change_the_recipe)
    page = Path(analysis.study(trained, "tiny", erf=11, mirc_limit=1, epochs=2)["path"]).read_text()
    assert "cachetool ablate --dataset tiny --erf 11 " in page and "--epochs 6" in page and "--epochs 7" not in page
