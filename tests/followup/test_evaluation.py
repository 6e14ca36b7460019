import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import cache_tool
import followup
from cache_tool import InputError
from cache_tool.training.learner import Learner
from followup.evaluation.matching import match_classes, read_pairs
from tests.kit import TINY, centre_crops, stripes

OF_DATASETS = {"layer": "a", "epochs": 2, "conditions": "base", "class_map": {"a": "b"}, "repeats": 2, "seeds": 2}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """It lacks the class across, and its folder diagonal is no class of the networks."""
    root = stripes(tmp_path_factory.mktemp("other") / "other", ("gone", "Down", "plain", "diagonal"), 9)
    for file in (root / "gone").iterdir():
        file.rename(root / "plain" / f"odd{file.name}")
    return root


def test_predictions_are_those_of_a_plain_loop_and_nothing_is_trained(trained, other, monkeypatch):
    networks = {"base": cache_tool.train(trained, "tiny"), "spatial": followup.train_followup(trained, "tiny")}
    models = {"base": cache_tool.load_base(networks["base"]), "spatial": followup.load(networks["spatial"])}
    monkeypatch.setattr(Learner, "step", lambda *given: pytest.fail("a network was trained"))
    result = followup.evaluate(trained, "tiny", on=other, repeats=2)
    assert result.table["condition"].tolist() == ["base", "spatial", "test-global", "test-local"]
    assert result.summary["unmatched"] == ["diagonal"] and "trained on" in " ".join(result.notes)
    table = list(csv.DictReader((result.path / "predictions.csv").open()))
    classes = np.array(["across", "down", "plain"])
    for row in result.rows[:2]:
        own = [line for line in table if line["condition"] == row["condition"]]
        predicted = classes[models[row["condition"]](centre_crops(other, [line["path"] for line in own])).argmax(1)]
        assert [line["predicted"] for line in own] == predicted.tolist() and len(own) == 36
        right = [
            line["class"].lower() == name
            for line, name in zip(own, predicted, strict=True)
            if line["class"] != "diagonal"
        ]
        assert row["low"] < row["accuracy"] == pytest.approx(np.mean(right))
        assert row["original"] == pytest.approx(networks[row["condition"]].accuracy)
    assert sum(line["condition"] == "test-global" for line in table) == 72


def test_the_dataset_itself_gives_its_test_split_and_a_table_maps_classes(trained, other):
    (row,) = followup.evaluate(trained, "tiny", on="tiny", conditions="spatial").rows
    assert row["accuracy"] == pytest.approx(row["original"]) and "unseen" not in row
    mapped = followup.evaluate(
        trained, "tiny", on=other, conditions="base", class_map={"diagonal": "across", "plain": ""}
    )
    assert mapped.summary["unmatched"] == ["plain"]
    with pytest.raises(InputError, match="no class folders"):
        followup.evaluate(trained, "tiny", on=other / "plain")


@pytest.mark.parametrize(
    "text",
    [
        "puppy,dog\nkitten,cat",
        "Map\n\ntheirs;ours\npuppy;dog\n;\nKitten ; Cat\n",
        "\ufeff\tpuppy\tdog\r\n\tkitten\tcat",
    ],
)
def test_a_class_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    theirs, ours = ["kitten", "puppy", "Sea Lion", "cats"], ["cat", "dog", "sea_lion"]
    assert match_classes(theirs, ours, read_pairs(tmp_path / "t.csv", theirs, ours)) == {
        "kitten": 0,
        "puppy": 1,
        "Sea Lion": 2,
    }


def test_a_class_maps_unknown_name_is_refused_on_either_side():
    with pytest.raises(InputError, match="the images do not have: pupy"):
        match_classes(["puppy", "cat"], ["dog", "cat"], {"pupy": "dog"})
    with pytest.raises(InputError, match="does not have: dgo"):
        match_classes(["puppy"], ["dog"], {"puppy": "dgo"})


def test_no_class_is_guessed():
    assert match_classes(["a", "B"], ["A", "a ", "b"], {}) == {"B": 2}


def test_an_images_scrambles_depend_on_no_other_image(trained, other, tmp_path):
    fewer = shutil.copytree(other, tmp_path / "fewer", ignore=shutil.ignore_patterns("0[0-3].png"))
    for file in fewer.glob("*/*"):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    conditions = "test-global,orderless"
    result = followup.evaluate(trained, "tiny", on=[other, fewer], conditions=conditions, repeats=3, epochs=1)
    answers = {"other": {}, "fewer": {}}
    for line in csv.DictReader((result.path / "predictions.csv").open()):
        answers[line["images"]][line["condition"], line["repeat"], line["path"][:-4]] = line["predicted"]
    assert len(answers["fewer"]) == 4 * 24 and answers["fewer"].items() < answers["other"].items()
    assert [(row["images"], row["minus"], row["paired"]) for row in result.summary["differences"]] == [
        ("fewer", "other", 19)
    ] * 2


def test_unseen_knows_a_training_image_by_its_pixels_in_any_file(workspace, tmp_path):
    """The JPEGs are so large that they are reduced as they are read, which a PNG is not."""
    root, copies = stripes(tmp_path / "big", ("across", "down"), 5, side=80), tmp_path / "copies"
    for file in root.glob("across/*"):
        Image.open(file).save(file.with_suffix(".jpg"))
        file.unlink()
    cache_tool.add_data(workspace, "big", root, **TINY | {"epochs": 1})
    for file in root.glob("*/*"):
        (copies / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(copies / file.parent.name / f"{file.stem}.bmp")
    result = followup.evaluate(workspace, "big", on=copies, conditions="base")
    assert "trained on 8 images of copies" in " ".join(result.notes) and result.rows[0]["unseen"] is not None
    followup.evaluate(workspace, "big", on="big", conditions="base")
    assert len(list(workspace.folders("pictures"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `backbone`"),
        *(({"backbone": "x:y", name: value}, f"`{name}` needs `dataset`") for name, value in OF_DATASETS.items()),
        ({"dataset": "tiny", "categories": {"a": 0, "b": 1}}, "`categories` is for a `backbone`"),
        ({"dataset": "tiny", "readout": "linear"}, "`readout` is for a `backbone`"),
        ({"dataset": "tiny", "conditions": "base", "epochs": 3}, "`epochs` is a setting of follow-ups"),
        ({"dataset": "tiny", "conditions": "spatial", "repeats": 3}, "`repeats` needs a test- condition"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(trained, other, options, message):
    with pytest.raises(InputError, match=message):
        followup.evaluate(trained, on=other, **options)
