import argparse
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import CachetoolError, InputError
from cache_tool.experiments.request import Request
from cache_tool.loading.checkpoints import load_checkpoint
from tests.kit import centre_crops, hooked, relative_error, run_json, tree


@pytest.fixture
def photos(workspace, tmp_path):
    root = tree(tmp_path / "photos", [f"{c}/{n}.jpg" for c in "ab" for n in range(3)])
    Image.open(root / "a/0.jpg").resize((301, 200)).save(root / "a/0.jpg")
    cache_tool.add_data(workspace, "p", root, preset="small", views=1, epochs=1)
    return root


def saved(model, path):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1)
            layer.running_mean.normal_(0, 0.1)
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, path)
    return path


@pytest.mark.parametrize(
    ("name", "layer", "to_grid"),
    [
        ("timm:resnet18", "layer2", lambda x: x),
        ("timm:resnet18", "layer1.0.bn1", lambda x: x),  # An in-place ReLU follows.
        ("timm:test_vit", "blocks.2", lambda x: x[:, 1:].unflatten(1, (10, 10)).permute(0, 3, 1, 2)),
        ("timm:test_vit2", "blocks.1", lambda x: x[:, -100:].unflatten(1, (10, 10)).permute(0, 3, 1, 2)),
        ("timm:test_convnext", "stages.1.blocks.0.mlp", lambda x: x.permute(0, 3, 1, 2)),  # Channels last.
        ("torchvision:squeezenet1_1", "features.0", lambda x: x),
    ],
)
def test_cached_maps_are_the_librarys_own_features(workspace, photos, tmp_path, name, layer, to_grid):
    torch.manual_seed(0)
    if name.startswith("timm"):
        model = timm.create_model(name[5:])
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        model = torchvision.models.squeezenet1_1()
        transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    weights = saved(model, tmp_path / "w.pt")
    test = cache_tool.open_cache(cache_tool.extract(workspace, "p", backbone=name, layer=layer, weights=weights)).test
    truth = to_grid(
        hooked(model.eval(), [layer], torch.stack([transform(Image.open(photos / path)) for path in test.paths]))[layer]
    )
    assert test[0][0].shape == truth.shape[1:]
    assert relative_error(torch.stack([maps for maps, _ in test]), truth) < 0.01


def test_layers_lists_shapes_and_measured_fields(workspace, tmp_path):
    weights = saved(timm.create_model("resnet18"), tmp_path / "w.pt")
    rows = {
        row["layer"]: row
        for row in run_json(workspace, "layers", "--backbone", "timm:resnet18", "--weights", weights)["rows"]
    }
    stages = [rows[f"layer{n}"] for n in range(1, 5)]
    assert [row["shape"] for row in stages] == [[64, 56, 56], [128, 28, 28], [256, 14, 14], [512, 7, 7]]
    assert [row["receptive_field"] for row in (rows["conv1"], *stages[:3])] == [7, 43, 99, 211]
    assert [row["whole_image"] for row in stages] == [False, False, True, True]
    assert "fc" not in rows
    vit = cache_tool.list_layers(workspace, "timm:test_vit", saved(timm.create_model("test_vit"), weights))
    assert {row["layer"]: row["embeds_position"] for row in vit}.items() >= {("patch_embed", False), ("blocks.0", True)}


def gain(maps):
    return maps


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)

    def forward(self, images):
        return self.second(gain(self.first(images)).relu()).mean((2, 3))


def test_editing_a_modules_weights_or_a_function_it_calls_never_reuses_the_cache(trained, monkeypatch):
    torch.manual_seed(0)
    model = Own()

    def key():
        return Request.of(trained, "tiny", [], backbone=model, layer="second").trial.cache.key

    keys = [key(), key()]
    monkeypatch.setitem(Own.forward.__globals__, "gain", lambda maps: 1.01 * maps)
    keys.append(key())
    model.first.bias.data[0] += 1e-6
    assert keys[0] == keys[1] and len({*keys, key()}) == 3


def test_outliers_get_sixteen_bits_and_infinities_publish_nothing(trained, images):
    class Spike(nn.Conv2d):
        def forward(self, images):
            maps = super().forward(images)
            maps[:, :, 0, 0] += self.height
            return maps

    torch.manual_seed(0)
    model = nn.Sequential(Spike(3, 8, 1))
    model[0].height = 60.0
    artifact = cache_tool.extract(trained, "tiny", backbone=model, layer="0")
    test = cache_tool.open_cache(artifact).test

    assert artifact.summary["precision"]["bits"] == 16
    assert (
        relative_error(torch.stack([maps for maps, _ in test]), model(centre_crops(images, test.paths)).detach()) < 0.01
    )
    model[0].height = 1e39
    with pytest.raises(CachetoolError, match="not finite"):
        cache_tool.extract(trained, "tiny", backbone=model, layer="0")
    assert len(trained.folders("caches")) == 2


def test_a_backbone_stands_wherever_an_erf_does(trained, tmp_path, monkeypatch):
    (tmp_path / "my_net.py").write_text(
        "from torch import nn\ndef make():\n"
        "    return nn.Sequential(nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2))\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sources = {"erf": 11, "backbone": "my_net:make", "layer": "1,2", "epochs": 6}
    result = analysis.study(trained, "tiny", mirc_limit=3, max_boxes=60, min_f1=0.1, **sources)
    rows = followup.ablate(trained, "tiny", **sources).rows
    assert len({row["source"] for row in rows}) == 3 and len(rows) == 21
    assert len(result["results"]) == 4
    linear = followup.train_followup(trained, "tiny", kind="linear", backbone="my_net:make", layer="1", epochs=6)
    assert linear.accuracy == rows[7]["accuracy"] > 0.5
    with pytest.raises(CachetoolError, match="stores no code"):
        followup.load(linear.path)
    assert followup.load(linear.path, backbone="my_net:make")(torch.rand(2, 3, 32, 32)).shape == (2, 3)


def test_followups_of_every_stage_have_one_width_and_cover_the_map():
    from cache_tool.backbones.steps import Backbone

    shapes = [Backbone(None, None, "", (side, side, side)).followup_shape(0.25) for side in (7, 14, 28, 56, 112)]
    assert shapes == [(256, 0), (256, 1), (256, 2), (256, 4), (256, 5)]


class Runs:
    def __reduce__(self):
        return print, ("code ran",)


def test_checkpoints_load_without_running_code_and_must_fit(tmp_path, capsys):
    path, model = tmp_path / "w.pt", timm.create_model("resnet18")
    tuned = timm.create_model("resnet18", num_classes=7).state_dict()
    torch.save({"model": tuned, "args": argparse.Namespace(out=tmp_path), "best": np.float64(0.5)}, path)
    load_checkpoint(model, path)
    assert model.conv1.weight.equal(tuned["conv1.weight"])
    for content, message in (
        ({"state_dict": tuned, "hook": Runs()}, "only running its code"),
        ({key: value for key, value in tuned.items() if key != "layer3.0.conv1.weight"}, r"lacks .*layer3\.0\.conv1"),
        (timm.create_model("resnet34").state_dict(), "another architecture"),
        ({"student": tuned, "teacher": timm.create_model("resnet18").state_dict()}, "several times"),
    ):
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            load_checkpoint(model, path)
    assert "code ran" not in capsys.readouterr().out


def test_a_missing_library_or_layer_says_what_to_do(trained, monkeypatch):
    with pytest.raises(InputError, match="Did you mean second"):
        cache_tool.extract(trained, "tiny", backbone=Own, layer="secnd")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(CachetoolError, match=r'pip install ".\[transformers\]"'):
        cache_tool.list_layers(trained, "hf:some/model")
