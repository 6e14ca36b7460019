"""Which pixels a backbone gets, which weights, and in which order its tokens are read."""

import logging
import zipfile
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet
from torchvision.transforms import CenterCrop, Compose, Normalize, Resize, ToTensor

import cache_tool
import followup
from cache_tool import InputError
from cache_tool.experiments.request import Request
from cache_tool.loading.checkpoints import load_checkpoint
from cache_tool.training.predictions import load_predictions
from tests.kit import relative_error, tree

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def photos(workspace, tmp_path):
    root = tree(tmp_path / "photos", [f"{c}/{n}.png" for c in "ab" for n in range(3)])
    cache_tool.add_data(workspace, "p", root, preset="small", size=32, resize=32, views=1, epochs=1, width=0.05)
    return root


def source(workspace, backbone, layer, **options):
    return Request.of(workspace, "p", [], backbone=backbone, layer=layer, **options).trial.source


def maps(workspace, backbone, layer, images, **options):
    own = source(workspace, backbone, layer, **options)
    with torch.no_grad():
        return own.features(workspace.get(own))(images)


def resnet():
    torch.manual_seed(0)
    return ResNet(BasicBlock, [1, 1, 1, 1]).eval()


class Calling(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images):
        return self.inner.conv1(images)


class Subclass(ResNet):
    pass


def subclass():
    torch.manual_seed(0)
    return Subclass(BasicBlock, [1, 1, 1, 1])


@pytest.mark.parametrize(
    ("make", "layer", "options"),
    [
        (lambda: nn.DataParallel(resnet()), "module.conv1", {}),
        (lambda: Calling(resnet()), "inner.conv1", {}),
        (subclass, "conv1", {}),
        (lambda: nn.Sequential(*list(resnet().children())[:5]), "0", {"mean": MEAN, "std": STD, "size": 224}),
    ],
)
def test_a_librarys_model_gets_its_pixels_in_any_wrapper(workspace, photos, make, layer, options, caplog):
    with caplog.at_level(logging.INFO, "cachetool"):
        test = cache_tool.open_cache(cache_tool.extract(workspace, "p", backbone=make, layer=layer, **options)).test
    resize = 224 if options else 256  # A stated size keeps the proportions of the recipe.
    transform = Compose([Resize(resize), CenterCrop(224), ToTensor(), Normalize(MEAN, STD)])
    truth = resnet().conv1(transform(Image.open(photos / test.paths[0]))[None]).detach()
    assert relative_error(test[0][0][None], truth) < 0.01
    assert "a crop of 224 px; mean 0.485,0.456,0.406" in caplog.text and "size 32" not in caplog.text


def test_a_wrapper_that_normalises_gets_plain_pixels_and_adds_nothing_to_its_key(workspace, photos):
    own = source(workspace, nn.Sequential(Normalize(MEAN, STD), resnet()), "1.layer1")
    assert (own.preprocessing.size, set(own.pretrained.spec)) == (32, {"library", "name", "identity"})


@pytest.mark.parametrize(
    "make",
    [lambda: nn.Sequential(*list(resnet().children())[:5]), lambda: torchvision.models.vgg.make_layers([64, 64])],
)
def test_a_librarys_parts_without_its_normalisation_need_the_users_word(workspace, photos, make):
    with pytest.raises(InputError, match="`mean`"):
        source(workspace, make, "0")
    assert source(workspace, make, "0", mean=0, std=1).preprocessing.size == 32


def test_each_fit_has_a_cache_of_its_own(workspace, photos):
    caches = [
        cache_tool.extract(workspace, "p", backbone=small, layer="features", fit=fit) for fit in ("pad", "squash")
    ]
    assert caches[0].path != caches[1].path


def test_mean_std_crop_and_size_are_in_the_key(workspace, photos):
    def model(**changes):
        torch.manual_seed(0)
        return timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)} | changes)

    changes = [{}, {"mean": (0.1,) * 3}, {"std": (0.1,) * 3}, {"crop_pct": 0.5}, {"interpolation": "nearest"}]
    keys = {source(workspace, model(**change), "layer1").key for change in changes}
    assert len(keys | {source(workspace, model(), "layer1", size=48).key}) == 6


@pytest.mark.parametrize(
    ("model", "layer"),
    [
        (partial(timm.create_model, "test_vit", img_size=64), "blocks.0"),
        (partial(torchvision.models.VisionTransformer, 64, 16, 1, 2, 16, 16), "encoder.layers.encoder_layer_0"),
    ],
)
def test_a_model_built_for_another_size_gets_it(workspace, photos, model, layer):
    own = source(workspace, model, layer)
    assert (own.preprocessing.size, own.map_shape[1:], own.order) == (64, (4, 4), ())


class Limited(nn.Module):
    def __init__(self, limits):
        super().__init__()
        self.limits = limits

    def forward(self, maps):
        return maps.clamp(*self.limits)


class Headless(nn.Module):
    def __init__(self, channels, classes, stride):
        super().__init__()
        self.conv, self.head = nn.Conv2d(channels, 8, 3, stride), nn.Linear(8, classes)
        nn.init.zeros_(self.head.weight)

    def forward(self, maps):
        return self.head(self.conv(maps).mean((2, 3)))


def test_tuple_settings_that_no_output_shows_are_in_the_key(workspace, photos):
    def model(limit):
        return lambda: nn.Sequential(nn.Conv2d(3, 4, 3, 4), Limited((0, limit)))

    first, second, again = (source(workspace, model(limit), "1").key for limit in (50, 60, 50))
    assert first == again != second
    options = {"backbone": model(50), "layer": "1", "epochs": 1}
    found = [followup.train_followup(workspace, "p", network=partial(Headless, stride=n), **options) for n in (1, 2)]
    assert found[0].path != found[1].path


def test_loaded_networks_give_their_transform(finished, images):
    network, base = followup.train_followup(finished, "tiny"), cache_tool.train(finished, "tiny")
    paths = cache_tool.open_cache(cache_tool.extract(finished, "tiny")).test.paths
    for model, artifact in ((followup.load(network), network), (cache_tool.load_base(base), base)):
        crops = torch.stack([model.transform(Image.open(images / path)) for path in paths])
        assert crops[0].equal(model.transform(images / paths[0]))
        assert crops[0].equal(ToTensor()(CenterCrop(32)(Image.open(images / paths[0]))))
        assert np.mean(model(crops).argmax(1).numpy() == load_predictions(artifact)[0][0]) > 0.9


class Tokens(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.patches, self.out, self.arrange = nn.Conv2d(3, 12, 8, 8), nn.Identity(), arrange

    def forward(self, images):
        tokens = self.patches(images).flatten(2).mT
        return self.out(self.arrange(tokens, tokens.mean(1, keepdim=True)))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda tokens, summary: torch.cat([summary, tokens], 1),
        lambda tokens, summary: torch.cat([tokens, summary], 1),
        lambda tokens, summary: torch.cat([summary, tokens], 1).transpose(0, 1),
        lambda tokens, summary: tokens[:, np.random.default_rng(0).permutation(16)],
    ],
)
def test_tokens_are_put_where_they_come_from(workspace, photos, arrange):
    model, images = Tokens(arrange), torch.rand(17, 3, 32, 32)  # As many images as tokens.
    torch.testing.assert_close(maps(workspace, model, "out", images), model.patches(images))


def test_tokens_that_have_no_place_are_refused(workspace, photos):
    with pytest.raises(InputError, match="no measurable place"):
        source(workspace, Tokens(lambda tokens, summary: torch.linspace(0, 9, 256).sin().view(16, 16) @ tokens), "out")


def test_hieras_tokens_are_in_the_order_that_timm_itself_restores(workspace, photos):
    torch.manual_seed(0)
    model = timm.models.hiera.Hiera(img_size=(64, 64), embed_dim=16, stages=(1, 1, 1, 1)).eval()
    images = torch.rand(2, 3, 64, 64)
    truth = model.forward_intermediates(images, indices=[1], intermediates_only=True)[0]
    torch.testing.assert_close(maps(workspace, model, "blocks.1", images, mean=0, std=1), truth)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, images):
        return self.cell(self.cell(self.cell(images)))


def test_a_recurrent_layer_gives_its_last_step_or_the_one_asked_for(workspace, photos):
    model, images = Recurrent(), torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(maps(workspace, model, "cell", images), model(images))
    torch.testing.assert_close(maps(workspace, model, "cell@1", images), model.cell(images))
    with pytest.raises(InputError, match="no such step"):
        source(workspace, model, "cell@4")


class Broken(nn.Conv2d):
    def forward(self, images):
        raise KeyError("oops")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make", [lambda: nn.Sequential(Broken(3, 3, 1)), lambda: 1 / 0, lambda: torch.jit.script(nn.Sequential(nn.ReLU()))]
)
def test_a_module_that_cannot_be_used_gives_a_message(workspace, photos, make):
    with pytest.raises(InputError):
        source(workspace, make, "0")


def small(head=None):
    features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    return nn.Sequential(OrderedDict(features=features, classifier=head or nn.Sequential(nn.Conv2d(4, 9, 1))))


def renamed(state, old, new):
    return {key.replace(old, new): value for key, value in state.items()}


@pytest.mark.parametrize(
    "publish",
    [
        lambda state: {key: value for key, value in state.items() if "classifier" not in key},
        lambda state: state | {"classifier.0.weight": torch.ones(2, 4), "classifier.3.weight": torch.ones(2)},
        lambda state: renamed(state, "features.", "features.module."),
        lambda state: {"run": [{"net": renamed(state, "features.", "_orig_mod.module.features.")}]},
        lambda state: {"student": state, "teacher": state},
    ],
)
def test_checkpoints_load_as_labs_publish_them(tmp_path, publish):
    trained, model = small(), small()
    torch.save(publish(trained.state_dict()), tmp_path / "w.pt")
    load_checkpoint(model, tmp_path / "w.pt")
    torch.testing.assert_close(model.features.state_dict(), trained.features.state_dict())


def test_numpy_1_scalars_load_and_networks_are_chosen_by_key(workspace, photos, tmp_path):
    student, teacher, images = small(), small(nn.Linear(4, 2)), torch.rand(1, 3, 32, 32)
    torch.save(
        {"student": student.state_dict(), "teacher": teacher.state_dict(), "best": np.float32(1)}, tmp_path / "a"
    )
    with zipfile.ZipFile(tmp_path / "a") as new, zipfile.ZipFile(tmp_path / "w.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    for key, model in (("student", student), ("teacher", teacher)):
        found = maps(workspace, small, "features", images, weights=tmp_path / "w.pt", weights_key=key)
        torch.testing.assert_close(found, model.features(images))
    with pytest.raises(InputError, match="`weights_key`"):
        source(workspace, small, "features", weights=tmp_path / "w.pt")
    with pytest.raises(InputError, match="in the classifier"):
        source(workspace, small, "classifier.0", weights=tmp_path / "w.pt", weights_key="teacher")


def test_torchvisions_own_files_load(workspace, photos, tmp_path):
    make = partial(torchvision.models.DenseNet, 4, (1, 1), 8)
    trained, model = make(), make()
    torch.save(renamed(renamed(trained.state_dict(), "norm1", "norm.1"), "conv2", "conv.2"), tmp_path / "w.pt")
    load_checkpoint(model, tmp_path / "w.pt")
    torch.testing.assert_close(model.state_dict(), trained.state_dict())
    torch.save(torchvision.models.mnasnet0_5().state_dict(), tmp_path / "w.pt")
    assert source(workspace, "torchvision:mnasnet0_5", "layers.0", weights=tmp_path / "w.pt").map_shape[1] == 112
