import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import Artifact, CachetoolError, DamageError, Workspace
from cache_tool.experiments.request import Request
from cache_tool.system.files import WEIGHTS, files_under
from cache_tool.training.learner import Learner
from tests.kit import TINY, flip_bit, picture, run, small_cnn, stripes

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


def change_an_artifact(artifact, change, rng, number, precious):
    """Make one change, and bring the contents that must survive up to date."""
    files = files_under(artifact)
    file = artifact / "manifest.json" if change.endswith("manifest") else rng.choice(files or [artifact / "notes"])
    if change.startswith("delete"):
        file.unlink(missing_ok=True)
        precious.pop(file, None)
        return
    if change == "copy":
        file = shutil.copytree(artifact, artifact.with_name(f"Copy {number} of {artifact.name}")) / "notes"
    file = file.with_name(rng.choice(["notes.txt", "._notes", "a.csv"])) if change == "stray" else file
    with file.open("ab") as opened:
        opened.write(f"change {number}".encode())
    precious[file] = file.read_bytes()


CHANGES = ["edit", "delete", "stray", "copy", "edit manifest", "delete manifest", "delete image", "overwrite image"]


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(CHANGES), st.randoms()), min_size=1, max_size=6),
    st.permutations(["verify", "prune", "prune --all", "data add"]),
)
def test_whatever_was_done_upkeep_loses_no_weights_table_image_or_file_of_anybodys(busy, images, changes, commands):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(shutil.copytree(busy.path, Path(folder, "w")))
        photos = shutil.copytree(images, Path(folder, "photos"))
        cache_tool.add_data(workspace, "tiny", photos, replace=True)
        artifacts, pictures = list(workspace.all_folders()), files_under(photos)
        patterns = (f"*/*/{WEIGHTS}", "ablations/*/*.csv")
        precious = {file: file.read_bytes() for pattern in patterns for file in workspace.path.glob(pattern)}
        if any(change.endswith("image") for change, _ in changes):  # What was decoded is then the last copy.
            precious |= {file: file.read_bytes() for file in workspace.path.glob("images/*/*/pixels/c.*")}
        for number, (change, rng) in enumerate(changes):
            if change == "delete image":
                rng.choice(pictures).unlink(missing_ok=True)
            elif change == "overwrite image":
                picture(rng.choice(pictures), number)
            else:
                change_an_artifact(rng.choice(artifacts), change, rng, number, precious)
        for command in commands:
            if command == "verify":
                cache_tool.verify(workspace)
            elif command == "data add":
                with suppress(DamageError):
                    cache_tool.add_data(workspace, "tiny", photos)
            else:
                cache_tool.prune(workspace, all=command.endswith("--all"))
            left = contents(workspace)
            assert [file for file, content in precious.items() if content not in left] == [], command
        if not any(change.endswith("image") for change, _ in changes):
            assert followup.ablate(workspace, "tiny", **TABLE).rows == followup.ablate(busy, "tiny", **TABLE).rows


@pytest.mark.parametrize("content", [None, "{"])
def test_a_result_that_has_lost_its_manifest_keeps_its_tables_and_figures(copy, content):
    (folder,) = copy.folders("ablations")
    sound = {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix in (".csv", ".svg", ".npz")}
    (folder / "manifest.json").write_text(content) if content else (folder / "manifest.json").unlink()
    (row,) = cache_tool.verify(copy)
    assert {name: Path(row["kept"], name).read_bytes() for name in sound} == sound and copy.drafts() == []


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


def test_what_cannot_be_rebuilt_is_left_as_it_was(trained, images, tmp_path):
    cache_tool.add_data(trained, "tiny", shutil.copytree(images, tmp_path / "photos"), replace=True)
    shutil.rmtree(tmp_path / "photos")
    (folder,) = trained.folders("images")
    flip_bit(next(folder.glob("train/pixels/c.*")))
    before = {file: file.read_bytes() for file in files_under(folder)}
    done = run(trained, "verify")
    assert (done.returncode, "left as it was" in done.stdout, trained.drafts()) == (1, True, [])
    assert {file: file.read_bytes() for file in files_under(folder)} == before


@pytest.mark.parametrize("damaged", ["pretrained", "features", "followups"])
def test_what_needs_a_users_code_is_rebuilt_by_the_command_that_verify_advises(copy, images, no_training, damaged):
    def repeat():
        followup.train_followup(copy, "tiny", network=Own, epochs=1)
        cache_tool.features(copy, images / "down", backbone="tests.kit:small_cnn", size=32, layer="late")

    repeat()
    patterns = {"pretrained": f"*/{WEIGHTS}", "features": "*/late/c.*", "followups": "*Own*/predictions.npz"}
    (file,) = (copy.path / damaged).glob(patterns[damaged])
    sound = file.read_bytes()
    flip_bit(file)
    (row,) = cache_tool.verify(copy)
    assert "Repeat the command" in row["outcome"] and file.exists()
    repeat()
    assert (file.read_bytes(), cache_tool.verify(copy), copy.drafts()) == (sound, [], [])


def test_a_refused_command_leaves_no_draft(trained, images):
    broken = small_cnn()
    broken.late[0].bias.data.fill_(3e38)
    for backbone, options in (
        (small_cnn(), {"layer": "absent"}),
        (small_cnn(), {"layer": "late", "pool": "cls"}),
        (broken, {"layer": "late"}),
    ):
        with pytest.raises(CachetoolError):
            cache_tool.features(trained, images / "down", backbone=backbone, size=32, **options)
    with pytest.raises(CachetoolError):
        cache_tool.extract(trained, "tiny", backbone=small_cnn(), layer="absent")
    assert trained.drafts() == []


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
