"""What a model finds out about any network: the meaning of its output, its classes, and where its layers lie."""

import copy
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn import functional
from torchvision import models

import cache_tool
from cache_tool import CachetoolError, InputError, open_model
from cache_tool.models import survey
from cache_tool.models.classes import imagenet, named_classes, numbered_classes
from cache_tool.models.taps import Cut, as_map, with_map
from tests.kit import hooked, small_cnn

PLAIN = {"size": 32, "fit": "squash", "mean": 0, "std": 1}
IMAGES = functional.interpolate(torch.rand(5, 3, 6, 6, generator=torch.Generator().manual_seed(0)), 32, mode="bilinear")
Pair = namedtuple("Pair", ["features", "scores"])


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Net(nn.Module):
    """``ending`` makes its output from the features and the logits."""

    def __init__(self, ending=lambda features, logits: logits, classes=6):
        super().__init__()
        self.conv, self.fc, self.ending = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, classes), ending
        self.fc.weight.data *= 12

    def parts(self, images):
        features = self.conv(images - 0.5).flatten(1)
        return features, self.fc(features)

    def forward(self, images):
        return self.ending(*self.parts(images))


def close(values, truth):
    np.testing.assert_allclose(values, truth, rtol=1e-3, atol=1e-5)


def embeddings(model):
    return model.measure(model.scoring(), model.gather(IMAGES)).arrays["embedding"]


@pytest.mark.parametrize(
    "ending",
    [
        lambda features, logits: logits.softmax(1),
        lambda features, logits: logits.log_softmax(1),
        lambda features, logits: logits.squeeze(),
        lambda features, logits: logits[:, :, None, None],
        lambda features, logits: (features, logits),
        lambda features, logits: [logits.softmax(1), logits.argmax(1), logits],
        lambda features, logits: (logits.log_softmax(1), logits.clone(), logits),
        lambda features, logits: Pair(features, logits),
        lambda features, logits: {"pooled": features, "out": {"scores": logits}},
        lambda features, logits: {"auxiliary": logits.flip(1), "logits": logits},
    ],
)
def test_logits_are_found_in_any_form_and_place(ending):
    network = Net(ending)
    model, (features, logits) = open_model(network, **PLAIN), network.parts(IMAGES)
    close(model.predict(IMAGES), logits.softmax(1))
    close(model.predict(IMAGES[:1]), logits[:1].softmax(1))
    close(embeddings(model), features)


@pytest.mark.parametrize("change", [lambda logits: logits[:, 1:5], lambda logits: logits / 3])
@pytest.mark.parametrize("form", [torch.clone, lambda logits: logits.softmax(1)])
def test_scores_that_are_picked_or_scaled_after_the_last_layer_count_as_they_are_returned(change, form):
    network = Net(lambda features, logits: form(change(logits)))
    model, (features, logits) = open_model(network, **PLAIN), network.parts(IMAGES)
    close(model.predict(IMAGES), change(logits).softmax(1))
    close(embeddings(model), features)


@pytest.mark.parametrize("form", [torch.sigmoid, functional.logsigmoid, lambda logits: 1 / (1 + (-logits).exp())])
def test_a_sigmoid_head_gives_each_class_a_probability_of_its_own(form):
    network = Net(lambda features, logits: form(logits))
    close(open_model(network, **PLAIN).predict(IMAGES), network.parts(IMAGES)[1].sigmoid())


@pytest.mark.parametrize("form", [torch.clone, torch.sigmoid, torch.flatten, torch.squeeze])
def test_one_logit_decides_between_two_classes(form):
    network = Net(lambda features, logits: form(logits), classes=1)
    chance = network.parts(IMAGES)[1].sigmoid()
    close(open_model(network, **PLAIN).predict(IMAGES), torch.cat([1 - chance, chance], 1))


def test_two_heads_are_refused_until_the_classes_tell_them_apart():
    network = Net(lambda features, logits: (logits[:, :2], logits[:, 2:]))
    with pytest.raises(InputError, match="several outputs"):
        open_model(network, **PLAIN).predict(IMAGES)
    close(open_model(network, classes=list("abcd"), **PLAIN).predict(IMAGES), network(IMAGES)[1].softmax(1))


def without(network, name):
    network.set_submodule(name, nn.Identity())
    return network


def resnet():
    return models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])


def gated():
    gate = timm.layers.SEModule(16)
    return nn.Sequential(small_cnn()[:2], gate, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    "make",
    [
        lambda: without(resnet(), "fc"),
        lambda: nn.Sequential(*list(resnet().children())[:-1]),
        lambda: without(models.DenseNet(4, (1, 1), 8), "classifier"),
        lambda: without(models.VisionTransformer(32, 8, 1, 2, 16, 16), "heads"),
        lambda: without(timm.create_model("test_resnet"), "fc"),
        lambda: nn.Sequential(small_cnn()[:2], nn.MaxPool2d(2), nn.Flatten()),
        lambda: nn.Sequential(small_cnn(12), nn.ReLU(inplace=True), nn.Dropout()),
        lambda: Net(lambda features, logits: functional.normalize(logits)),
        gated,
    ],
)
def test_an_embedding_is_no_classifier(make):
    network = make().eval()
    model = open_model(network, **PLAIN)
    with pytest.raises(InputError, match="no trained classifier"):
        model.predict(IMAGES)
    close(embeddings(model), network(IMAGES).flatten(1))


def test_a_classifier_that_is_a_convolution_is_one():
    network = nn.Sequential(small_cnn()[:2], nn.Conv2d(16, 5, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    close(open_model(network, **PLAIN).predict(IMAGES), network(IMAGES).softmax(1))


def test_outputs_that_are_not_finite_are_refused_with_their_images():
    broken = Net()
    broken.conv.weight[0, 0, 0, 0] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        open_model(broken, **PLAIN).predict(IMAGES)
    images = torch.cat([IMAGES[:2], torch.zeros(1, 3, 32, 32)])
    network = nn.Sequential(Applying(lambda maps: maps / maps.std((2, 3), keepdim=True)), Net())
    with pytest.raises(CachetoolError, match=r"not finite for the images 2\."):
        open_model(network, **PLAIN).predict(images)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Applying(lambda maps: functional.dropout(maps, 0.01)), "random in eval mode"),
        (Applying(lambda maps: maps + 1e-2 * torch.randn_like(maps)), "random in eval mode"),
        (nn.BatchNorm2d(8, track_running_stats=False), "other images in its batch"),
        (Applying(lambda maps: maps / maps.max()), "other images in its batch"),
    ],
)
def test_a_network_that_cannot_repeat_itself_is_refused(layer, cause):
    network = small_cnn()
    network.early[1] = layer
    with pytest.raises(InputError, match=cause):
        open_model(network, size=128).features(IMAGES, "late")


def truth(classes, labels, integers=False):
    return classes.truth(list(map(str, labels)), "the model", integers)[0].tolist()


@pytest.mark.parametrize(
    ("count", "labels", "outputs"),
    [
        (5, [4, 0, 2], [4, 0, 2]),
        (5, [1, 2, 3, 4, 5], None),
        (5, [1, 2, 3], None),
        (12, range(12), None),  # ImageFolder would put 10 before 2.
        (12, [f"{number:02}" for number in range(12)], list(range(12))),
        (1000, [0, 7, 999], [0, 7, 999]),
        (1000, [1, 7, 1000], None),
        (1001, [0, 7, 999], None),
    ],
)
def test_numbered_labels_are_outputs_only_where_no_other_reading_is_left(count, labels, outputs):
    assert truth(numbered_classes(count), labels) == (outputs or [-1] * len(labels))


def test_stated_classes_settle_what_numbers_mean():
    folders = sorted(map(str, range(1, 13)))
    assert truth(open_model(Net(classes=12), classes=folders, **PLAIN).classes, [1, 10, 2]) == [0, 1, 4]
    assert truth(numbered_classes(12), range(12), integers=True) == list(range(12))
    with pytest.raises(InputError, match=r"12 names, and .* has 6 classes"):
        open_model(Net(), classes=folders, **PLAIN)


def test_a_stated_name_keeps_its_commas():
    assert open_model(Net(classes=2), classes=["cat, tame", "dog"], **PLAIN).classes == ["cat, tame", "dog"]


def test_imagenets_classes_are_known_behind_a_background_and_in_another_order():
    names = [", ".join(words[1:]) for words in imagenet().synonyms]
    assert truth(named_classes(["background", *names]), ["n01440764", "goldfish"]) == [1, 2]
    ids = [words[0] for words in imagenet().synonyms]
    assert truth(named_classes(ids[::-1]), ["tench", "n01443537"]) == [999, 998]
    assert truth(named_classes([ids[1], ids[0], *ids[2:]]), ["tench", "n01443537"]) == [1, 0]


def test_a_name_that_two_classes_share_is_neither():
    with pytest.raises(InputError, match=r"134 for .* or 517 for"):
        imagenet().output("crane")
    assert truth(named_classes(["a", "b", "a", "c"]), "abc") == [-1, 1, 3]


class Tokens(nn.Module):
    def __init__(self, arrange, channels=12):
        super().__init__()
        self.patches, self.out = nn.Conv2d(3, channels, 8, 8), Applying(arrange)

    def forward(self, images):
        return self.out(self.patches(images).flatten(2).mT)


def extra(tokens, count):
    return tokens.mean(1, keepdim=True).expand(-1, count, -1) + 1


@pytest.mark.parametrize("channels", [4, 12, 16])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda tokens: torch.cat([extra(tokens, 5), tokens], 1),
        lambda tokens: torch.cat([extra(tokens, 1), tokens, extra(tokens, 20)], 1),
        lambda tokens: tokens.mT,
        lambda tokens: torch.cat([tokens, extra(tokens, 1)], 1).mT,
        lambda tokens: tokens.unflatten(1, (4, 4)).transpose(1, 2).flatten(1, 2),
        lambda tokens: tokens.unflatten(1, (4, 4)),
        lambda tokens: tokens.mT.unflatten(2, (4, 4)),
    ],
)
def test_a_map_is_read_and_written_in_any_layout(arrange, channels):
    network = Tokens(arrange, channels)
    model, maps = open_model(network, **PLAIN), network.patches(IMAGES)
    (layer,) = model.anatomy.maps(["out"])
    assert layer.map_shape == (channels, 4, 4)
    close(Cut(model.network, [layer.tap])(IMAGES), maps)
    close(as_map(with_map(network(IMAGES), layer.tap, -maps), layer.tap), -maps)
    close(model.features(IMAGES, "out", "max")["out"], maps.amax((2, 3)))


def test_tokens_that_are_reordered_after_placed_ones_are_followed():
    order = torch.randperm(16)
    network = nn.Sequential(Tokens(torch.clone), Applying(lambda tokens: tokens[:, order] + 9 * extra(tokens, 1)))
    (layer,) = open_model(network, **PLAIN).anatomy.maps(["1"])
    assert list(layer.tap.order) == order.argsort().tolist()


def test_tokens_that_are_mixed_after_placed_ones_have_no_place():
    mixing = Applying(lambda tokens: torch.linspace(0, 999, 256).square().sin().view(16, 16) @ tokens)
    model = open_model(nn.Sequential(Tokens(torch.clone), mixing), **PLAIN)
    with pytest.raises(InputError, match="no positions"):
        model.features(IMAGES, "1")


def test_the_class_token_is_the_only_one_without_a_place_and_a_pooler_is_a_vector():
    network = Tokens(lambda tokens: torch.cat([tokens, extra(tokens, 1)], 1))
    close(open_model(network, **PLAIN).features(IMAGES, "out", "cls")["out"], network(IMAGES)[:, -1])
    with pytest.raises(InputError, match="no class token"):
        open_model(Tokens(lambda tokens: torch.cat([extra(tokens, 2), tokens], 1)), **PLAIN).features(
            IMAGES, "out", "cls"
        )
    network = Tokens(lambda tokens: tokens.mT.mean(2, keepdim=True), channels=16)
    close(open_model(network, **PLAIN).features(IMAGES, "out")["out"], network(IMAGES)[..., 0])


def column(network, name, **options):
    return [row[name] for row in open_model(network, **PLAIN | options).layers.rows]


def test_position_embeddings_are_found_by_experiment():
    table = torch.randn(4, 32, 32)
    layers = {
        "pos_embed": nn.Conv2d(3, 4, 3, padding=1),
        "pool": nn.AvgPool2d(3, 1, 1),
        "seasoning": Applying(lambda maps: maps + 0.01 * table),
        "last": nn.Conv2d(4, 4, 1),
    }
    assert column(nn.Sequential(OrderedDict(layers)), "embeds_position") == [False, False, True, True]


def test_a_field_that_cannot_be_measured_is_unknown():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), Applying(torch.Tensor.detach), nn.Conv2d(4, 4, 3))
    assert column(network, "receptive_field") == [3, None, None]
    assert column(network, "whole_image") == [False, None, None]


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = Applying(lambda maps: maps - maps.mean((2, 3), keepdim=True)), nn.Conv2d(3, 3, 5, 1, 2)

    def forward(self, images):
        return self.wide(images) + self.narrow(images)


def test_only_layers_with_a_local_field_need_a_backward_pass(monkeypatch):
    assert column(Branches(), "receptive_field") == [32, 5]
    passes, gradient = [], torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *given, **named: passes.append(1) or gradient(*given, **named))
    rows = open_model(timm.create_model("test_vit", img_size=64)).layers.rows
    assert (rows[0]["receptive_field"], rows[-1]["receptive_field"], rows[-1]["layer"]) == (16, 64, "norm")
    assert len(passes) <= 2 < len(rows)


def test_the_blocks_of_a_shallow_network_are_listed_without_their_insides():
    names = column(timm.create_model("test_vit", img_size=32, depth=2), "layer")
    assert [name for name in names if name.startswith("blocks")] == ["blocks.0", "blocks.1", "blocks"]


def test_positions_are_decoded_as_scikit_learns_ridge_decodes_them():
    rng, places = np.random.default_rng(1), np.indices((15, 15)).reshape(2, -1).T
    vectors = places @ rng.normal(size=(2, 50)) + 12 * rng.normal(size=(225, 50))
    standard, rng, scores = StandardScaler().fit_transform(vectors), np.random.default_rng(0), []
    for _ in range(20):
        fitted, scored = np.split(rng.permutation(225), [38])
        scores.append(
            r2_score(places[scored], Ridge(1).fit(standard[fitted], places[fitted]).predict(standard[scored]))
        )
    assert 0.3 < np.mean(scores) < 0.9
    assert survey.position_r2(vectors.T.reshape(50, 15, 15)) == pytest.approx(np.mean(scores))
    assert survey.position_r2(vectors.T.reshape(50, 15, 15)[:, :13, :13]) is None


def test_a_model_gives_the_numbers_of_the_commands(workspace, images):
    network, options = small_cnn(), {"size": 32, "mean": 0.4, "std": 0.3}
    model, stored = (
        open_model(network, **options),
        cache_tool.features(workspace, images, backbone=network, layer="all", **options),
    )
    features = model.features(images, "all")
    assert list(features) == [row["layer"] for row in model.layers.rows]
    for layer, values in features.items():
        close(values, stored[layer])
    for row, listed in zip(model.layers.rows, cache_tool.list_layers(workspace, network, **options), strict=True):
        assert row.items() <= listed.items()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_callers_module_stays_as_it_was_and_nothing_is_written(mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, calls = small_cnn().train(), []
    network.late.eval().requires_grad_(False)
    network.early.register_forward_hook(lambda layer, given, made: calls.append(made))
    network.early[0].register_full_backward_hook(lambda layer, given, made: calls.append(made))
    network.early[0].weight.register_hook(calls.append)

    def state():
        hooks = [(layer.training, len(layer._forward_hooks), len(layer._backward_hooks)) for layer in network.modules()]
        weights = [(weight.requires_grad, weight.grad, weight.stride()) for weight in network.parameters()]
        return (
            hooks,
            weights,
            [value.tolist() for value in network.state_dict().values()],
            torch.get_rng_state().tolist(),
        )

    before = state()
    with mode():
        model = open_model(network, **PLAIN)
        fields = [row["receptive_field"] for row in model.layers.rows]
        features, chances = model.features(IMAGES.clone(), "late")["late"], model.predict(IMAGES.clone())
    assert state() == before and not calls and not list(tmp_path.iterdir())
    assert not any(layer._forward_hooks or layer._backward_hooks for layer in model.network.modules())
    reference = copy.deepcopy(network).eval()
    assert (fields[0], fields[-1]) == (3, 7)
    close(features, hooked(reference, ["late"], IMAGES)["late"].mean((2, 3)))
    close(chances, reference(IMAGES).softmax(1))


def test_a_module_that_was_made_in_inference_mode_is_examined_too():
    with torch.inference_mode():
        assert column(small_cnn(), "receptive_field")[-1] == 7


WRONG = (3, 2.5, object(), torch.rand(40, 40), ["x" * 900, None], {"a": "x" * 900}, "x" * 9000, b"x" * 900)


@pytest.mark.parametrize(
    "option",
    ["backbone", "weights", "weights_key", "size", "mean", "fit", "classes", "readout", "examples", "prompt", "device"],
)
def test_an_option_of_the_wrong_type_gets_a_short_message(option):
    for value in WRONG:
        with pytest.raises(CachetoolError) as refusal:
            open_model(**{"backbone": small_cnn(), "size": 32, "mean": 0, "std": 1, option: value})
        assert len(str(refusal.value)) < 300


@pytest.mark.parametrize("option", ["layer", "pool"])
def test_a_layer_or_pool_of_the_wrong_type_gets_a_short_message(option):
    model = open_model(small_cnn(), size=32)
    for value in (*WRONG, None, []):
        with pytest.raises(CachetoolError) as refusal:
            model.features(IMAGES, **{"layer": "late", option: value})
        assert len(str(refusal.value)) < 300
