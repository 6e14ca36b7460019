import csv

import numpy as np
import pytest

import cache_tool
import followup
from cache_tool import InputError
from cache_tool.training.learner import Learner
from followup.evaluation.matching import match_classes, read_pairs
from tests.kit import centre_crops, stripes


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


def test_no_class_is_guessed():
    assert match_classes(["a", "B"], ["A", "a ", "b"], {}) == {"B": 2}
    with pytest.raises(InputError, match="does not have: dgo"):
        match_classes(["puppy"], ["dog"], {"puppy": "dgo"})
