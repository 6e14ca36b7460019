import unicodedata

import pytest

import cache_tool
from cache_tool import InputError
from cache_tool.data.scanning import list_dataset
from tests.kit import picture, tree


def found(path):
    """Each file's name, with its class and any split."""
    return {e.path.rpartition("/")[2]: (e.label, e.split) for e in list_dataset(path).entries}


@pytest.mark.parametrize("level", ["", "Animals_with_Attributes2", "Animals_with_Attributes2/JPEGImages"])
def test_animals_from_any_level(tmp_path, level):
    top = tree(tmp_path / "Animals_with_Attributes2", [f"JPEGImages/{c}/{c}_10001.jpg" for c in ("ox", "blue+whale")])
    (top / "licenses/ox").mkdir(parents=True)
    (top / "licenses/ox/ox_10001.txt").write_text("CC")
    (top / "testclasses.txt").write_text("ox")
    assert found(tmp_path / level) == {"ox_10001.jpg": ("ox", ""), "blue+whale_10001.jpg": ("blue+whale", "")}


@pytest.fixture
def sketchy(tmp_path):
    names = [f"{c}/n0{n}_{p}-{k}.png" for n, c in enumerate(("car_(sedan)", "ant")) for p in range(5) for k in (1, 2)]
    for folder in ("sketch/tx_000000000000", "sketch/tx_000100000000", "photo/tx_000000000000"):
        tree(tmp_path / "data/256x256" / folder, names)
    return tmp_path / "data"


@pytest.mark.parametrize("level", ["", "256x256", "256x256/sketch", "256x256/sketch/tx_000000000000"])
def test_sketchy_uses_one_rendering_and_its_list_of_test_photos(sketchy, level):
    (sketchy / "info").mkdir()
    (sketchy / "info/testset.txt").write_bytes(b"car_(sedan)/n00_3.jpg\r\nant/n01_0.jpg\r\n")
    entries = list_dataset(sketchy / level).entries
    assert len(entries) == 20
    assert all("sketch/tx_000000000000" in str(sketchy / level / entry.path) for entry in entries)
    tested = {entry.path.rpartition("/")[2] for entry in entries if entry.split == "test"}
    assert tested == {"n00_3-1.png", "n00_3-2.png", "n01_0-1.png", "n01_0-2.png"}


def test_sketches_of_one_photo_stay_together(sketchy, workspace):
    index = cache_tool.Artifact.open(cache_tool.add_data(workspace, "s", sketchy)["path"]).read_json("index.json")
    train, test = ({path[:-6] for path in index["splits"][split]["paths"]} for split in ("train", "test"))
    assert (len(train), len(test), train & test) == (8, 2, set())


@pytest.mark.parametrize("level", ["", "ILSVRC", "ILSVRC/Data", "ILSVRC/Data/CLS-LOC"])
def test_kaggles_imagenet_from_any_level(tmp_path, level):
    names = [
        "train/n01/a.JPEG",
        "train/n02/b.JPEG",
        "val/ILSVRC2012_val_1.JPEG",
        "val/ILSVRC2012_val_2.JPEG",
        "test/t.JPEG",
    ]
    tree(tmp_path / "ILSVRC/Data/CLS-LOC", names)
    with pytest.raises(InputError, match=r"LOC_val_solution\.csv"):
        found(tmp_path / level)
    rows = "ImageId,PredictionString\nILSVRC2012_val_2,n01 85 1 499 272 n01 1 2 3 4\nILSVRC2012_val_1,n02 1 1 2 2\n"
    (tmp_path / "LOC_val_solution.csv").write_text(rows)
    assert found(tmp_path / level) == {
        "a.JPEG": ("n01", "train"), "b.JPEG": ("n02", "train"),
        "ILSVRC2012_val_1.JPEG": ("n02", "test"), "ILSVRC2012_val_2.JPEG": ("n01", "test"),
    }  # fmt: skip


def test_tiny_imagenet(tmp_path):
    tree(tmp_path, ["train/n01/images/a.JPEG", "train/n02/images/b.JPEG", "val/images/v.JPEG", "test/images/t.JPEG"])
    (tmp_path / "val/val_annotations.txt").write_text("v.JPEG\tn02\t0\t0\t9\t9\n")
    assert found(tmp_path) == {"a.JPEG": ("n01", "train"), "b.JPEG": ("n02", "train"), "v.JPEG": ("n02", "test")}


@pytest.mark.parametrize(
    "pattern",
    ["train/{c} val/{c}", "Train/{c} Test/{c}", "wrap/train/{c} wrap/valid/{c}", "training/{c} validation/{c}",
     "seg_train/seg_train/{c} seg_test/seg_test/{c}", "{c}/train {c}/test"],
)  # fmt: skip
def test_splits_are_recognised_and_not_taken_for_classes(tmp_path, pattern):
    train, test = pattern.split()
    tree(tmp_path, [f"{train.format(c=c)}/{c}1.png" for c in "ab"] + [f"{test.format(c=c)}/{c}2.png" for c in "ab"])
    assert found(tmp_path) == {f"{c}{n}.png": (c, split) for c in "ab" for n, split in ((1, "train"), (2, "test"))}


def test_classes_called_train_and_test_tube_are_classes(tmp_path):
    tree(tmp_path, ["train/a.png", "car/b.png", "test_tube/c.png"])
    assert found(tmp_path) == {"a.png": ("train", ""), "b.png": ("car", ""), "c.png": ("test_tube", "")}


def test_a_train_folder_of_classes_is_not_taken_for_one_class(tmp_path):
    tree(tmp_path, ["train/cat/a.png", "train/dog/b.png", "unlabelled/c.png"])
    with pytest.raises(InputError, match="may be a class or the training split"):
        found(tmp_path)
    assert found(tmp_path / "train") == {"a.png": ("cat", ""), "b.png": ("dog", "")}


def test_a_test_split_that_lacks_a_class_keeps_the_training_labels(tmp_path, workspace):
    root = tree(tmp_path / "d", ["train/a/1.png", "train/b/2.png", "train/c/3.png", "test/c/4.png"])
    index = cache_tool.Artifact.open(cache_tool.add_data(workspace, "d", root)["path"]).read_json("index.json")
    assert (index["classes"], index["splits"]["test"]["labels"]) == (["a", "b", "c"], [2])


def test_every_format_is_read_and_clutter_is_not(tmp_path, workspace):
    names = ["a/1.JPG", "a/2.jpeg", "a/3.webp", "b/4.bmp", "b/5.tif", ".ipynb_checkpoints/6.png", "__MACOSX/a/7.png"]
    root = tree(tmp_path / "d", names)
    picture(root / "b/really_png.jpg", 99, format="PNG")
    for junk in ("a/._1.JPG", ".DS_Store", "b/Thumbs.db", "b/notes.txt"):
        (root / junk).write_text("junk")
    (root / "a/loop").symlink_to(root)
    result = cache_tool.add_data(workspace, "d", root)
    assert [(row["class"], row["train"] + row["test"]) for row in result["rows"]] == [("a", 3), ("b", 3)]
    assert result["skipped"] == {"not an image": ["b/notes.txt"]}


def test_class_names_are_kept_as_typed_and_decomposed_accents_match(tmp_path, workspace):
    names = ["2", "10", "100", "sea lion", "猫", "café"]
    paths = [f"train/{name}/1.png" for name in names] + [f"test/{unicodedata.normalize('NFD', 'café')}/1.png"]
    rows = cache_tool.add_data(workspace, "d", tree(tmp_path / "d", paths))["rows"]
    assert {row["class"]: row["test"] for row in rows} == dict.fromkeys(names, 0) | {"café": 1}


def test_a_workspace_inside_the_images_is_no_class(tmp_path):
    root = tree(tmp_path, [f"{c}/{n}.png" for c in "ab" for n in range(3)])
    picture(root / "work/ablations/figure.png")
    assert [row["class"] for row in cache_tool.add_data(cache_tool.Workspace(root / "work"), "d", root)["rows"]] == [
        "a",
        "b",
    ]


ROWS = [("a/1.png", "cat", "train"), ("a/2.png", "cat", "test"), ("b/3 x.png", "dog, big", "train")]


@pytest.mark.parametrize(
    "text",
    [
        'path,label,split\na/1.png,cat,train\na/2.png,cat,test\nb/3 x.png,"dog, big",train\n',
        "\ufeffMy images;;\r\n\r\nSplit;File Name;Class\r\nTRAIN; a\\1.png ;cat\r\n"
        ";;\r\nval;./a/2.png;cat\r\nTrain;b/3 x.png;dog, big",
        "\tpath\tlabel\tsplit\n0\ta/1.png\tcat\ttrain\n1\ta/2.png\tcat\ttest\n2\t{root}/b/3 x.png\tdog, big\ttrain\n",
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "d.csv").write_text(text.format(root=tmp_path))
    assert [entry[:3] for entry in list_dataset(tmp_path / "d.csv").entries] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,cat\n", "header row"),
        ("path,label\na.png,\n", "line 2 has no label"),
        ("path,label\na.png,dog, big\n", "line 2 has more cells"),
        ("path,label\na.png,cat\nb.png,Cat\n", "line 3: the label 'Cat' is also spelled 'cat'"),
        ("path,label\na.png,cat\na.png,dog\n", "line 3 and line 2"),
        ("path,label,split\na.png,cat,train\nb.png,dog,\n", "line 3 has no split"),
        ("path,label,split\na.png,cat,tset\n", "Did you mean test"),
        ("path,label\na.png,caf\xe9\n", "not UTF-8"),
        (
            "path,label,split,group\na.png,cat,train,s1\nb.png,dog,train,s2\nc.png,cat,test,s1\n",
            "both train and test: s1",
        ),
        ("path,label\nx.png,cat\ny.png,dog\n", r"(?s)x\.png: the file does not exist.*y\.png"),
    ],
)
def test_an_unclear_csv_file_is_refused_with_the_cause(tmp_path, workspace, text, message):
    tree(tmp_path, ["a.png", "b.png", "c.png"])
    (tmp_path / "d.csv").write_text(text, "latin-1")
    with pytest.raises(InputError, match=message):
        cache_tool.add_data(workspace, "d", tmp_path / "d.csv")


@pytest.mark.parametrize("names", ["TrainSet TestSet", "trainset testset", "train2017 val2017", "TrainingData holdout"])
def test_splits_under_other_names_are_splits(tmp_path, names):
    train, test = names.split()
    tree(tmp_path, [f"{split}/{c}/{split}{c}.png" for split in (train, test) for c in "ab"])
    assert set(found(tmp_path).values()) == {(c, split) for c in "ab" for split in ("train", "test")}


@pytest.mark.parametrize("above", [[""], ["train/", "test/"]])
def test_two_levels_that_could_both_be_the_classes_need_the_users_word(tmp_path, workspace, above):
    paths = [f"{top}{d}/{c}/{n}.png" for top in above for d in ("art", "photo") for c in ("cat", "dog") for n in "12"]
    root = tree(tmp_path / "d", paths)
    with pytest.raises(InputError, match="`class_level`"):
        cache_tool.add_data(workspace, "d", root)
    for level, classes in ((1, ["art", "photo"]), (2, ["cat", "dog"])):
        rows = cache_tool.add_data(workspace, f"d{level}", root, class_level=level)["rows"]
        assert [row["class"] for row in rows] == classes


@pytest.mark.parametrize(
    ("header", "name", "folders"),
    [
        ("filepaths,labels", "img/{n}.jpg", ["img"]),
        ("id,breed", "{n}", ["train", "test"]),
        ("Images, classes\nImage Name,Target", "{n}.jpg", ["data/images"]),
        ("image_id,dx", "{n}.0", ["part{n}"]),
        ("filename,label", "{n}.jpg", ["{c}", "other"]),
    ],
)
def test_label_tables_as_competitions_publish_them(tmp_path, header, name, folders):
    rows = [{"n": n, "c": "ab"[n % 2]} for n in range(4)]
    tree(tmp_path, [f"{folder}/{{n}}.jpg".format(**row) for folder in folders for row in rows])
    (tmp_path / "train.csv").write_text("\n".join([header, *(f"{name},{{c}}".format(**row) for row in rows)]))
    expected = [(f"{folders[0]}/{{n}}.jpg".format(**row), row["c"]) for row in rows]
    assert [entry[:2] for entry in list_dataset(tmp_path / "train.csv").entries] == expected


def test_a_name_that_fits_files_in_two_folders_is_refused(tmp_path):
    tree(tmp_path, ["raw/1.jpg", "masked/1.jpg"])
    (tmp_path / "labels.csv").write_text("file,label\n1.jpg,a")
    with pytest.raises(InputError, match=r"any of masked/1\.jpg, raw/1\.jpg"):
        found(tmp_path / "labels.csv")
