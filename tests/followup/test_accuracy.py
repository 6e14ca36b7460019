"""The accuracy of a whole network, under each read-out."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import InputError
from cache_tool.images.images import Images
from cache_tool.models.choices import category_table, class_list
from followup.evaluation.answers import Answers
from followup.evaluation.summary import summarise
from tests.kit import centre_crops, small_cnn, stripes, text_model

NAMES = ["across", "down", "plain"]
GROUPS = {"across": [0, 1, 2], "down": [3], "plain": [4, 5]}
WHOLE = {"size": 32, "fit": "squash"}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Two folders. The second has its own pictures under the first one's file names, and one more in each class."""
    root = tmp_path_factory.mktemp("sets")
    stripes(root / "first", NAMES, 6, 32)
    for file in list(stripes(root / "second", NAMES, 7, 32).glob("*/*")):
        ImageOps.invert(Image.open(file)).save(file)
    return root / "first", root / "second"


def loaded(folder):
    paths = sorted(folder.glob("*/*"))
    return centre_crops(folder, paths), np.array([path.parent.name for path in paths])


def varied(classes=6):
    """A classifier whose answers differ from image to image."""
    network = small_cnn(classes).requires_grad_(False)
    network.head[2].weight *= 300
    network.head[2].bias -= network(torch.full((1, 3, 32, 32), 0.5))[0]
    return network


def predicted(result):
    return [line["predicted"] for line in csv.DictReader((result.path / "predictions.csv").open())]


def nameless(rows):
    return [pytest.approx(row | {"source": None}) for row in rows]


def test_categories_accuracies_and_confusions_are_those_of_a_plain_loop_with_or_without_a_workspace(workspace, sets):
    network = varied()
    result = followup.evaluate(workspace, backbone=network, on=list(sets), categories=GROUPS, **WHOLE)
    confusions, every = list(csv.DictReader((result.path / "confusions.csv").open())), []
    for row, folder in zip(result.rows, sets, strict=True):
        images, labels = loaded(folder)
        chances = network(images).softmax(1)
        answers = np.array(NAMES)[torch.stack([chances[:, members].mean(1) for members in GROUPS.values()]).argmax(0)]
        every += answers.tolist()
        wilson = binomtest((answers == labels).sum(), len(labels)).proportion_ci(method="wilson")
        assert (row["images"], row["readout"]) == (folder.name, "head")
        assert [row["accuracy"], row["low"], row["high"]] == pytest.approx([np.mean(answers == labels), *wilson])
        shares, matrix = confusion_matrix(labels, answers, normalize="true"), np.zeros((3, 3))
        for line in (line for line in confusions if line["images"] == folder.name):
            matrix[NAMES.index(line["class"]), NAMES.index(line["predicted"])] = line["share"]
        by_class = [line["accuracy"] for line in result.summary["categories"] if line["images"] == folder.name]
        assert matrix == pytest.approx(shares) and by_class == pytest.approx(shares.diagonal())
    assert predicted(result) == every and len(set(every)) > 1
    (difference,) = result.summary["differences"]
    assert difference["difference"] == pytest.approx(result.rows[1]["accuracy"] - result.rows[0]["accuracy"])
    assert (difference["images"], difference["minus"], difference["paired"]) == ("second", "first", 18)
    for exhibit in json.loads((result.path / "exhibits.json").read_text()):
        assert "head (" in exhibit["caption"] and "readout" in (result.path / f"{exhibit['stem']}.csv").read_text()

    assert "Differences between sets of images" in analysis.report(workspace).read_text()

    model = cache_tool.open_model(network, **WHOLE)
    from_files = analysis.measure_accuracy(model, list(sets), categories=GROUPS)
    for table in ("rows", "categories", "differences"):
        assert [row | {"source": None} for row in from_files.summary[table]] == nameless(result.summary[table])
    tensors, labels = ({folder.name: loaded(folder)[part] for folder in sets} for part in (0, 1))
    from_tensors = analysis.measure_accuracy(model, tensors, labels=labels, categories=GROUPS, preprocessed=True)
    assert [row | {"source": None} for row in from_tensors.rows] == nameless(result.rows)


def difference_of(first, second, names):
    def answers(name, right, paths):
        images, truth = Images(name, paths, ["a"] * len(paths), paths), np.zeros(len(paths), int)
        return Answers({"source": "net", "readout": "head"}, images, ["a", "b"], 1 - right[None], truth)

    paths = [f"{n}.png" for n in range(len(first))]
    return summarise([answers("first", first, paths), answers("second", second, names)]).summary["differences"][0]


def test_a_difference_is_paired_by_file_name_in_any_order_and_otherwise_not():
    rng = np.random.default_rng(0)
    first = (rng.random(400) < 0.6).astype(int)
    second, order = first * (rng.random(400) < 0.85), rng.permutation(400)
    paired = difference_of(first, second[order], [f"elsewhere/{n}.jpg" for n in order])
    apart = difference_of(first, second, [f"other{n}.png" for n in order])
    for row, variance in ((paired, np.var(second - first)), (apart, first.var() + second.var())):
        assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * np.sqrt(variance / 400), rel=0.05)
    assert (paired["paired"], apart["paired"]) == (400, 0)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_text_read_out_is_transformers_own_and_its_prompt_is_in_the_key(workspace, sets, tmp_path, family):
    (backbone, logits), images = text_model(tmp_path / "m", family, NAMES), loaded(sets[0])[0]
    results = []
    for prompt in (None, "{} photo"):
        truth = logits(images, [(prompt or "a photo of a {}.").format(name) for name in NAMES])
        model = cache_tool.open_model(backbone, prompt=prompt)
        assert model.deciding(NAMES).predict(images) == pytest.approx(truth.softmax(1).numpy(), abs=1e-4)
        results.append(followup.evaluate(workspace, backbone=backbone, on=sets[0], prompt=prompt))
        assert predicted(results[-1]) == [NAMES[answer] for answer in truth.argmax(1)]
        assert analysis.measure_accuracy(model, sets[0]).rows == results[-1].rows
    assert results[0].path != results[1].path and 'text ("{} photo")' in results[1].notes[0]


@pytest.mark.filterwarnings("ignore:.*zero standard deviation")
def test_prototypes_and_a_linear_probe_are_scikit_learns_and_are_in_the_key(workspace, sets):
    encoder, ((examples, taught), (images, _)) = small_cnn()[:2].requires_grad_(False), map(loaded, sets)
    known, unknown = (encoder(some).mean((2, 3)).double().numpy() for some in (examples, images))
    oracles = {
        "prototypes": make_pipeline(Normalizer(), NearestCentroid()).fit(known, taught),
        "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(known, taught),
    }
    paths = set()
    for readout, oracle in oracles.items():
        options = {"backbone": encoder, "readout": readout, "examples": sets[0], **WHOLE}
        result, model = followup.evaluate(workspace, on=sets[1], **options), cache_tool.open_model(**options)
        assert predicted(result) == oracle.predict(unknown).tolist() and result.rows[0]["readout"] == readout
        assert analysis.measure_accuracy(model, sets[1]).rows[0]["accuracy"] == result.rows[0]["accuracy"]
        paths.add(result.path)
    assert model.predict(images) == pytest.approx(oracle.predict_proba(unknown), abs=0.01) and len(paths) == 2


def test_examples_are_never_scored_in_whatever_form_they_come(sets):
    model, (images, labels) = cache_tool.open_model(small_cnn(), examples=sets[0], **WHOLE), loaded(sets[0])
    with pytest.raises(InputError, match="never scored"):
        analysis.measure_accuracy(model, images, labels=labels)
    others, more = loaded(sets[1])
    mixed = analysis.measure_accuracy(model, torch.cat([images, others]), labels=[*labels, *more])
    assert mixed.rows[0]["count"] == len(more) and "18 images of images are `examples`" in " ".join(mixed.notes)


def test_no_accuracy_rests_on_a_guess(workspace, sets):
    with pytest.raises(InputError, match="are not the names of the classes"):
        followup.evaluate(workspace, backbone=small_cnn(), on=sets[0], size=32)
    with pytest.raises(InputError, match="no trained classifier"):
        followup.evaluate(workspace, backbone=small_cnn()[:2], on=sets[0], size=32)
    model, images = cache_tool.open_model(small_cnn(), size=32), torch.rand(3, 3, 32, 32)
    for labels, message in (([1, 2, 3], "not the names"), (None, "no class folders"), ([0, 1], "has 2 labels")):
        with pytest.raises(InputError, match=message):
            analysis.measure_accuracy(model, images, labels=labels)
    assert "taken for the outputs" in " ".join(analysis.measure_accuracy(model, images, labels=torch.arange(3)).notes)


def test_categories_for_a_few_of_the_labels_score_those(sets):
    model = cache_tool.open_model(varied(), size=32)
    result = analysis.measure_accuracy(model, sets[0], categories={"Down": [0], "round": [1]})
    assert result.rows[0]["count"] == 6 and result.summary["unmatched"] == ["across", "plain"]


def test_a_mistyped_member_is_refused_even_if_the_categories_are_classes_too(sets):
    model = cache_tool.open_model(small_cnn(4), size=32, classes=[*NAMES, "flat"])
    with pytest.raises(InputError, match="'flatt' is not known"):
        analysis.measure_accuracy(model, sets[0], categories={"across": ["down"], "plain": ["flatt"]})


def test_a_network_with_one_answer_is_flagged_and_gives_no_finding(sets):
    network = small_cnn()
    nn.init.constant_(network.head[2].bias[1:2], 9)
    result = analysis.measure_accuracy(cache_tool.open_model(network, size=32, classes=NAMES), sets[0])
    assert "nearly one answer" in result.notes[-1] and "33" not in result.exhibits[0].caption


@pytest.mark.parametrize(
    "text",
    ["category,class\nbig cat,7\nbig cat,n1\ndog,pug", "Title\n\nClass;Category\n7;big cat\n\nn1; big cat\npug;dog\n"],
)
def test_categories_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert category_table(tmp_path / "t.csv") == {"big cat": ("7", "n1"), "dog": ("pug",)}


@pytest.mark.parametrize(
    "text",
    [
        "big cat\ndog\n",
        "\ufeffname\r\nbig cat\r\ndog",
        "id,name\n1,dog\n0,big cat",
        "id;note;Name\n1.0;;big cat\n2.0;x;dog",
    ],
)
def test_classes_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert class_list(tmp_path / "t.csv") == ("big cat", "dog")


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (category_table, "category,class\nbear,1\nBear.,2\ncat,3", "line 3: 'Bear.' is also spelled 'bear'"),
        (class_list, "0,cat,chat\n1,dog,chien", "one column headed name"),
        (class_list, "id,name\n0,\n1,dog", "one name beside each number"),
    ],
)
def test_a_file_of_classes_that_has_two_readings_is_refused(tmp_path, read, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")
