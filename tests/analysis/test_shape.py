import csv
import shutil
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score
from timm.data import ImageNetInfo
from torch import nn

import analysis
import cache_tool
from analysis.methods.shape.categories import CATEGORIES, LABELS
from analysis.methods.shape.checkout import trial_files
from analysis.methods.shape.measures import triplet_bias
from analysis.reporting.reproducing import command_for
from cache_tool import InputError
from cache_tool.data.catalogue import SHAPE_TESTS
from tests.kit import centre_crops, small_cnn, text_model, tree

NAMES = ["bear", "cat", "knife", "oven"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Each image's corner pixel says what ``Reader`` will decide, so any crop or resizing would show."""
    root, rng, answers = tmp_path_factory.mktemp("checkout"), np.random.default_rng(0), {}
    for test, (images, trials) in SHAPE_TESTS.items():
        cues = [(a, b) for a in NAMES for b in NAMES for _ in range(2)]
        files = [
            f"{a}/{a}{n % 2}-{b}{n % 3}.png" if test == "cue-conflict" else f"{a}/{a}{n}.png"
            for n, (a, b) in enumerate(cues)
        ]
        given = np.array([[rng.choice([*pair, "dog", "na"][: 3 + bool(who)]) for pair in cues] for who in range(4)])
        for file, decision in zip(files, given[0], strict=True):
            pixels = rng.integers(0, 256, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
            pixels[0, 0] = 10 * CATEGORIES.index(decision)
            (root / images / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / images / file)
        (root / trials).mkdir(parents=True)
        for who, name in enumerate(["alexnet", "subject-01", "subject-02", "subject-03"]):
            rows = [
                (answer, f"0001_s01_0_{file.split('/')[1]}") for answer, file in zip(given[who], files, strict=True)
            ]
            with (root / trials / f"x_{name}_session_1.csv").open("w") as table:
                csv.writer(table).writerows([("object_response", "imagename"), *rows[::-1]])
        answers[test] = np.array(cues).T, given
    return root, answers


class Reader(nn.Module):
    """It gives every dog some probability, so their sum would win where their mean does not."""

    def __init__(self, background=0):
        super().__init__()
        self.early, self.unused, self.background = nn.Identity(), nn.Linear(1, 1), background

    def forward(self, images):
        logits = images.new_zeros(len(images), 1000)
        for row, code in zip(logits, self.early(images)[:, 0, 0, 0].mul(25.5).round().long() % 16, strict=True):
            row[list(LABELS[code])] = 2
        return nn.functional.pad(logits, (self.background, 0))


def test_bias_accuracy_and_error_consistency_are_those_counted_by_hand(workspace, checkout):
    root, answers = checkout
    result = analysis.shape(workspace, backbone=Reader(), size=32, stimuli=root, layer="early", grid=32)
    assert f"--layer early --grid 32 --stimuli {root.name}" in command_for(result)
    for row in result.rows:
        (shapes, textures), given = answers[row["test"]]
        own, right = given[1:] if row["source"] == "humans" else given[:1], given == shapes
        pairs = combinations(right[1:], 2) if row["source"] == "humans" else ((right[0], one) for one in right[1:])
        assert row["accuracy"] == pytest.approx((own == shapes).mean())
        assert row["error_consistency"] == pytest.approx(np.mean([cohen_kappa_score(*pair) for pair in pairs]))
        if row["test"] == "cue-conflict":
            by_shape, by_texture = ((own == cue)[:, shapes != textures].sum() for cue in (shapes, textures))
            assert row["shape_bias_low"] < row["shape_bias"] == pytest.approx(by_shape / (by_shape + by_texture))
    intact, scrambled, *_ = result.summary["scrambled"]
    assert len(result.rows) == 6 and scrambled["shape_decisions"] < 0.2 < intact["shape_decisions"]
    assert intact["shape_bias"] == result.rows[0]["shape_bias"] and (result.path / "shape-scrambled.png").exists()
    free = analysis.measure_shape(cache_tool.open_model(Reader(), size=32), root, layer="early", grid=32)
    for table in ("rows", "scrambled"):
        assert nameless(free.summary[table]) == list(map(pytest.approx, nameless(result.summary[table])))
    assert "Where the shape decisions come from" in analysis.report(workspace).read_text()


def nameless(rows):
    return [row | {"source": None} for row in rows]


def cue_conflict(root):
    folder = root / SHAPE_TESTS["cue-conflict"][0]
    paths = sorted(folder.glob("*/*"))
    return centre_crops(folder, paths), [path.stem.split("-") for path in paths]


def test_an_encoder_has_the_triplet_bias_of_a_plain_loop_and_no_other_measure(workspace, checkout):
    encoder, (images, cues) = small_cnn()[:2], cue_conflict(checkout[0])
    result = analysis.shape(workspace, backbone=encoder, size=32, stimuli=checkout[0], layer="early", grid=2)
    units = nn.functional.normalize(encoder(images).detach().mean((2, 3)).double())
    conflicting = [n for n, (shape, texture) in enumerate(cues) if shape[:-1] != texture[:-1]]
    nearer = [
        bool(units[a] @ units[s] > units[a] @ units[t])
        for a, s, t in permutations(conflicting, 3)
        if cues[a][0] == cues[s][0] and cues[a][1] == cues[t][1]
    ]
    row = result.rows[0]
    assert len(nearer) > 40 and row["triplet_bias_low"] < row["triplet_bias"] == pytest.approx(np.mean(nearer))
    assert [row[name] for name in ("readout", "accuracy", "error_consistency", "shape_bias")] == [None] * 4
    assert result.summary["scrambled"][0]["triplet_bias"] == pytest.approx(row["triplet_bias"])
    assert {"shape-triplets.png", "shape-scrambled-triplets.png"} < {file.name for file in result.path.iterdir()}


def test_embeddings_that_are_all_the_same_have_no_triplet_bias():
    assert triplet_bias(np.ones((1, 9, 4)), list("aaabbbccc"), list("xyzxyzxyz")) is None


def test_only_outputs_that_are_known_to_be_imagenets_are_grouped(checkout):
    assert len({label for labels in LABELS for label in labels}) == 207

    def bias(network, classes=None):
        model = cache_tool.open_model(network, size=32, classes=classes)
        return analysis.measure_shape(model, checkout[0]).rows[0]["shape_bias"]

    assert bias(Reader(1)) is None and bias(Reader(), [f"species {n}" for n in range(1000)]) is None
    assert 0 < bias(Reader(1), ["background", *ImageNetInfo().label_names()]) == bias(Reader())


def test_a_text_read_out_decides_among_the_categories_names(workspace, checkout, tmp_path):
    (backbone, logits), (images, cues) = text_model(tmp_path / "m", "CLIP", CATEGORIES), cue_conflict(checkout[0])
    decided = logits(images, [f"a photo of a {name}." for name in CATEGORIES]).argmax(1)
    right = [CATEGORIES[answer] == shape[:-1] for answer, (shape, _) in zip(decided, cues, strict=True)]
    result = analysis.shape(workspace, backbone=backbone, stimuli=checkout[0])
    assert (result.rows[0]["readout"], result.rows[0]["accuracy"]) == ("text", pytest.approx(np.mean(right)))
    assert analysis.measure_shape(backbone, checkout[0]).rows == list(map(pytest.approx, result.rows))


def test_prototypes_of_the_categories_decide_and_their_examples_are_not_scored(workspace, checkout, tmp_path):
    examples = shutil.copytree(checkout[0] / SHAPE_TESTS["edges"][0], tmp_path / "examples")
    tree(examples, [f"{name}/other.png" for name in CATEGORIES])
    options = {"backbone": small_cnn()[:2], "size": 32, "examples": examples}
    result = analysis.shape(workspace, stimuli=checkout[0], **options)
    free = analysis.measure_shape(cache_tool.open_model(**options), checkout[0])
    assert nameless(free.rows) == list(map(pytest.approx, nameless(result.rows)))
    conflict, edges, silhouettes = result.rows[::2]
    assert conflict["readout"] == "prototypes" and edges["accuracy"] is None and silhouettes["accuracy"] > 0


def drop_last_trial(file):
    file.write_text("\n".join(file.read_text().splitlines()[:-1]))


@pytest.mark.parametrize(
    ("files", "damage", "message"),
    [
        ("stimuli/edges", shutil.rmtree, "must be a checkout"),
        ("stimuli/edges/cat", shutil.rmtree, "incomplete: it lacks cat1"),
        ("stimuli/style*/oven/oven1-oven1.png", Path.unlink, "it lacks oven1-oven1.png"),
        ("raw-data/edge*/*subject-03*", Path.unlink, "edge-experiment lacks the trials of subject-03"),
        ("raw-data/*/*subject-02*", Path.unlink, "lacks the trials of subject-02"),
        ("raw-data/sil*/*subject-01*", drop_last_trial, "has no trial of bear0.png"),
    ],
)
def test_an_incomplete_checkout_is_refused(workspace, checkout, tmp_path, files, damage, message):
    root = shutil.copytree(checkout[0], tmp_path / "copy")
    for path in list(root.glob(files)):
        damage(path)
    with pytest.raises(InputError, match=message):
        analysis.shape(workspace, backbone=small_cnn(), size=32, stimuli=root)
    with pytest.raises(InputError, match=message):
        analysis.measure_shape(small_cnn(), root)


def test_the_published_stimuli_need_all_ten_people(checkout):
    with pytest.raises(InputError, match="subject-04"):
        trial_files(checkout[0], {"cue-conflict": ["cat1-dog1.png"] * 1280})


def test_a_grid_needs_a_layer(workspace, checkout):
    with pytest.raises(InputError, match="`grid` needs `layer`"):
        analysis.shape(workspace, backbone=small_cnn(), stimuli=checkout[0], grid=4)
