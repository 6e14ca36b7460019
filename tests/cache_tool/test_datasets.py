import os
import shutil
import time
import unicodedata

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import analysis
import cache_tool
from cache_tool import CachetoolError, InputError
from cache_tool.data.registry import open_dataset
from cache_tool.data.splitting import make_split
from cache_tool.experiments.request import Request
from tests.kit import TINY, picture, run_json, tree


@pytest.fixture
def root(tmp_path, workspace):
    folder = tree(tmp_path / "data", [f"{c}/{n}.bmp" for c in "ab" for n in range(10)])
    time.sleep(0.03)  # A file written within one tick of a scan is read again by the next.
    cache_tool.add_data(workspace, "d", folder, **TINY)
    return folder


def cache_key(workspace):
    return Request.of(workspace, "d", [11]).trial.cache.key


def sides(workspace, root):
    index = cache_tool.Artifact.open(cache_tool.add_data(workspace, "d", root)["path"]).read_json("index.json")
    return {path: side for side, columns in index["splits"].items() for path in columns["paths"]}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 40), st.integers(0, 60)), min_size=1, max_size=80))
def test_copies_and_groups_share_a_side_and_every_class_is_trained(images):
    labels, pictures = [image[0] for image in images], [str(image[1]) for image in images]
    groups = [str(image[2]) if image[2] < 10 else "" for image in images]
    split = make_split(labels, pictures, groups, [""] * len(images))
    for ties in (pictures, groups):
        assert len({(tie, side) for tie, side in zip(ties, split, strict=True) if tie}) == len(set(ties) - {""})
    assert {label for label, side in zip(labels, split, strict=True) if side == "train"} == set(labels)


def test_adding_images_moves_none_across_the_split(workspace, root):
    before = sides(workspace, root)
    assert sorted(path[0] for path, side in before.items() if side == "test") == list("aabb")
    for number in range(30):
        picture(root / f"a/0new{number}.png", 100 + number)
    after = sides(workspace, root)
    assert after.items() >= before.items()
    assert sum(side == "test" for path, side in after.items() if path[0] == "a") == 8


def test_a_picture_in_both_given_splits_is_reported(workspace, tmp_path):
    folder = tree(tmp_path / "given", ["train/a/1.png", "train/b/2.png"])
    picture(folder / "test/a/copy.bmp", 0)
    assert cache_tool.add_data(workspace, "g", folder)["in_both_splits"] == [("train/a/1.png", "test/a/copy.bmp")]


def edit_keeping_size_and_time(root):
    stat = (root / "a/0.bmp").stat()
    os.utime(picture(root / "a/0.bmp", 99), ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        edit_keeping_size_and_time,
        lambda r: picture(r / "a/new.png", 99),
        lambda r: (r / "a/0.bmp").rename(r / "b/x.bmp"),
    ],
)
def test_a_changed_image_never_meets_the_old_cache(workspace, root, change):
    before = cache_key(workspace)
    change(root)
    assert cache_key(workspace) != before


def test_with_some_files_gone_commands_stop_until_data_add(workspace, root):
    before = cache_key(workspace)
    (root / "a/3.bmp").unlink()
    with pytest.raises(InputError, match=r"a/3\.bmp.*cachetool data add d "):
        cache_key(workspace)
    cache_tool.add_data(workspace, "d", root)
    assert cache_key(workspace) != before


def test_with_the_folder_gone_commands_use_what_is_stored(workspace, root, caplog):
    cache_tool.train(workspace, "d")
    shutil.rmtree(root)
    assert len(cache_tool.open_cache(cache_tool.extract(workspace, "d")).train) == 16
    assert "Using what is stored" in caplog.text


def test_moving_the_dataset_or_the_workspace_costs_no_work(trained, images, tmp_path):
    before = cache_tool.extract(trained, "tiny").manifest
    moved = cache_tool.Workspace(trained.path.rename(tmp_path / "elsewhere"))
    copy = shutil.copytree(images, tmp_path / "copy")
    with pytest.raises(InputError, match="`replace`"):
        cache_tool.add_data(moved, "tiny", copy)
    cache_tool.add_data(moved, "tiny", copy, replace=True)
    assert cache_tool.extract(moved, "tiny").manifest["created"] == before["created"]


def test_an_unchanged_dataset_is_not_read_again(workspace, root, monkeypatch):
    before = open_dataset(workspace, "d")
    monkeypatch.setattr("cache_tool.images.pictures.inspect", lambda path: pytest.fail(f"{path} was read"))
    monkeypatch.setattr("cache_tool.images.pictures.decode", lambda *given: pytest.fail("an image was decoded"))
    assert open_dataset(workspace, "d") == before


def test_unreadable_images_are_all_listed_and_dropped_only_on_request(workspace, root):
    (root / "a/empty.jpg").touch()
    (root / "b/phone.heic").write_bytes(b"not readable")
    cut = picture(root / "b/cut.jpg", size=(200, 200))
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"(?s)empty\.jpg.*cut\.jpg.*phone\.heic.*--skip-unreadable"):
        cache_tool.train(workspace, "d")
    result = cache_tool.add_data(workspace, "d", root, skip_unreadable=True)
    assert (result["train"] + result["test"], len(result["skipped"]["unreadable"])) == (20, 3)


def test_too_many_classes_are_refused_before_any_image_is_read(workspace, tmp_path):
    (tmp_path / "d.csv").write_text("path,label\n" + "".join(f"{n}.png,c{n}\n" for n in range(30_001)))
    with pytest.raises(InputError, match="limit is 30,000"):
        cache_tool.add_data(workspace, "d", tmp_path / "d.csv")


def test_an_unknown_dataset_names_the_next_command_and_a_path_works(workspace, images):
    for name, command in (("cifar10", "cachetool data fetch cifar10"), ("mine", "cachetool data add mine PATH")):
        with pytest.raises(InputError, match=command):
            open_dataset(workspace, name)
    assert open_dataset(workspace, images)[0].name == "stripes"
    assert [row["name"] for row in cache_tool.list_data(workspace)] == ["stripes"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch = 3", r"\[datasets.d\]: The key 'epoch' is not known. Did you mean epochs"),
        ("bits = 3", "bits 3 is not known"),
        ('learning_rate = "fast"', "learning_rate must be a number"),
        ('flip = "no"', "flip setting 'no'"),
        ("views = = 2", r"cachetool\.toml: .*line \d+"),
        ("[dataset.e]", "Did you mean datasets"),
    ],
)
def test_a_bad_configuration_gets_a_clear_message(workspace, root, line, message):
    with (workspace.path / "cachetool.toml").open("a") as file:
        file.write(f"{line}\n")
    with pytest.raises(CachetoolError, match=message):
        open_dataset(workspace, "d")


def test_adding_again_keeps_comments_and_other_settings(workspace, root):
    file = workspace.path / "cachetool.toml"
    file.write_text("# For the thesis\n" + file.read_text())
    assert cache_tool.add_data(workspace, "d", root, views=8)["recipe"]["epochs"] == TINY["epochs"]
    assert file.read_text().startswith("# For the thesis\n")
    assert open_dataset(workspace, "d")[1].views == 8


@pytest.mark.parametrize("harm", [lambda file: file.write_text("{"), lambda file: file.unlink()])
def test_a_damaged_scan_never_changes_the_split(workspace, root, harm, caplog):
    for number in range(30):
        picture(root / f"a/0new{number}.png", 100 + number)
    grown = sides(workspace, root)
    assert grown != sides(cache_tool.Workspace(root.parent / "afresh"), root)
    before = cache_key(workspace)
    harm(next((workspace.path / "scans").iterdir()))
    assert (cache_key(workspace), sides(workspace, root)) == (before, grown)
    assert "taken from the stored dataset" in caplog.text


def test_a_moved_table_is_the_same_dataset_and_its_images_are_still_found(workspace, root, tmp_path):
    text = "\n".join(["path,label", *(f"{file},{file.parent.name}" for file in root.glob("*/*"))])
    keys = []
    for name, folder in (("t", tmp_path), ("t", tmp_path / "x/y"), ("other", tmp_path / "z")):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "labels.csv").write_text(text)
        cache_tool.add_data(workspace, name, folder / "labels.csv", replace=True, **TINY)
        keys.append(open_dataset(workspace, name)[0].key)
    request = Request.of(workspace, "t", [11])
    assert len(set(keys)) == 1 and request.build([request.trial.images])


@pytest.mark.parametrize(("first", "second"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("table", [False, True])
def test_another_unicode_form_is_the_same_dataset(workspace, tmp_path, first, second, table):
    old, new = (unicodedata.normalize(form, "émeu") for form in (first, second))
    folder = tree(tmp_path / "d", [f"{c}/{n}.png" for c in (old, "fox") for n in range(5)])
    rows = [f"{file.relative_to(folder)},{file.parent.name}" for file in folder.glob("*/*")]
    (folder / "d.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    cache_tool.add_data(workspace, "d", folder / "d.csv" if table else folder, **TINY)
    before = cache_key(workspace)
    (folder / old).rename(folder / new)
    request = Request.of(workspace, "d", [11])
    assert cache_key(workspace) == before and request.build([request.trial.images])


def test_one_datasets_missing_files_stop_only_it_and_data_remove_forgets_it(trained, tmp_path):
    folder = tree(tmp_path / "other", [f"{c}/{n}.png" for c in "ab" for n in range(5)])
    cache_tool.add_data(trained, "other", folder)
    (folder / "a/0.png").unlink()
    assert "<img" in analysis.report(trained).read_text()
    assert run_json(trained, "data", "remove", "other")["name"] == "other"
    assert [row["name"] for row in cache_tool.list_data(trained)] == ["tiny"] and len(list(folder.glob("*/*"))) == 9
    with pytest.raises(InputError, match="'other' is not known"):
        cache_tool.remove_data(trained, "other")


def test_data_add_names_what_its_owner_may_not_expect(workspace, root):
    (root / "c").symlink_to(root / "nowhere")
    shutil.copy(root / "a/1.bmp", root / "b/same.bmp")
    frames = [Image.open(root / f"a/{n}.bmp").rotate(90) for n in (2, 3)]
    frames[0].save(root / "a/stack.tif", save_all=True, append_images=frames[1:])
    wide = Image.new("L", (90, 30), 255)
    wide.paste(0, (2, 2, 20, 20))
    wide.save(root / "b/margin.png")
    found = cache_tool.add_data(workspace, "d", root)
    assert found["skipped"] == {"a link whose target is gone": ["c"]}
    assert [note.partition("): ")[2] for note in found["notes"]] == [
        "a/1.bmp = b/same.bmp",
        "a/stack.tif",
        "b/margin.png",
    ]
    before = cache_key(workspace)
    assert len(cache_tool.add_data(workspace, "d", root, fit="pad")["notes"]) == 2 and cache_key(workspace) != before


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("uint16", 0, 4095), ("uint16", 0, 700), ("int32", 0, 3e6), ("int32", -1000, 3000), ("float32", 0, 90.5),
     ("float32", 0, 0.01), ("uint16", 30_000, 31_000), ("uint16", 0, 65_535)],
)  # fmt: skip
def test_deep_images_share_one_scale_that_spans_their_values(workspace, tmp_path, dtype, low, high):
    ramp = np.linspace(0, 1, 36 * 36).reshape(36, 36)
    shares = {f"{c}/{n}.tif": ramp * (1 - n / 10) / (1 + (c == "dim")) for c in ("bright", "dim") for n in range(4)}
    for name, share in shares.items():
        (tmp_path / "deep" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((low + (high - low) * share).astype(dtype)).save(tmp_path / "deep" / name)
    index = cache_tool.Artifact.open(cache_tool.add_data(workspace, "d", tmp_path / "deep", **TINY)["path"])
    request = Request.of(workspace, "d", [11])
    pixels = zarr.open_array(request.build([request.trial.images])[0].path / "train/pixels", mode="r")[:]
    for path, stored in zip(index.read_json("index.json")["splits"]["train"]["paths"], pixels, strict=True):
        assert np.abs(stored[..., 0] - 255 * shares[path]).max() < 1
    assert ("range" in index.read_json("index.json")) == (high != 65_535)  # Or else the key is what it was.
