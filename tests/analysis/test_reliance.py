import numpy as np
import pytest
import timm
import torch
from analysis.methods.reliance.tiles import tile_positions
from cache_tool.models.heads import _imagenet
from PIL import Image
from torch import nn

import analysis
import cache_tool
from cache_tool import InputError
from tests.kit import photos, small_cnn


def shuffled(maps, orders, grid):
    """Tile by tile, as one would write it."""
    moved, side = maps.clone(), maps.shape[-1] // grid
    for image, order in enumerate(orders):
        for target, source in enumerate(order):
            (y, x), (v, u) = (np.multiply(divmod(int(tile), grid), side) for tile in (target, source))
            moved[image, :, y : y + side, x : x + side] = maps[image, :, v : v + side, u : u + side]
    return moved


def as_tokens(tokens, orders, grid):
    return shuffled(tokens.permute(0, 3, 1, 2), orders, grid).permute(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("name", "layers", "scramble", "notes"),
    [
        (
            "test_resnet",
            "conv1.0,layer1,layer2.0.conv1,layer4",
            shuffled,
            {"layer2.0.conv1": "no cut", "layer4": "cannot matter"},
        ),
        ("test_vit", None, as_tokens, {"blocks.0": "cannot matter"}),
    ],
)
@torch.no_grad()
def test_decisions_are_those_of_a_plain_hook_loop(workspace, tmp_path, name, layers, scramble, notes):
    torch.manual_seed(0)
    folder = photos(tmp_path / "flat", [f"{n}.png" for n in range(9)])
    model = timm.create_model(name, num_classes=40).eval()
    for parameter in model.parameters():  # Fresh networks have dead branches, and give all images one class.
        parameter += 0.1 * torch.randn_like(parameter) * (10 if parameter.ndim == 3 else 1)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([transform(Image.open(folder / f"{n}.png")) for n in range(9)])
    model.get_classifier().bias -= model(images).mean(0)
    result = analysis.reliance(workspace, folder, backbone=model, layer=layers, grid=[2, 5], repeats=2)
    stored, intact = np.load(result.path / "predictions.npz"), model(images).argmax(1).numpy()
    assert {row["layer"]: row["note"] for row in result.rows if row["note"]} == notes
    assert all(row["agreement"] is None for row in result.rows if row["note"] == "no cut")
    rows = [row for row in result.rows[1:] if not row["note"]]
    for row in rows:
        found = []
        for orders in stored[f"tiles {row['grid']}"]:
            if row["layer"] == "pixels":
                found.append(model(shuffled(images, orders, row["grid"])).argmax(1))
                continue
            hook = lambda *call, orders=orders, row=row: scramble(call[2], orders, row["grid"])  # noqa: E731
            with model.get_submodule(row["layer"]).register_forward_hook(hook):
                found.append(model(images).argmax(1))
        assert (stored[f"{row['source']} {row['layer']} {row['grid']}"] == np.array(found)).all()
        assert row["agreement"] == pytest.approx(np.mean(np.array(found) == intact))
    assert min(row["agreement"] for row in rows if row["layer"] != "pixels") < 0.9 and "accuracy" not in rows[0]


def test_a_grid_that_does_not_divide_leaves_the_edge_in_place():
    moved = tile_positions(np.array([[3, 2, 1, 0]]), 5, 2).reshape(5, 5)
    assert moved[:, 0].tolist() == [12, 17, 2, 7, 20] and moved[4].tolist() == [20, 21, 22, 23, 24]


def test_a_base_is_scored_on_its_own_test_images_and_is_in_the_report(trained):
    result = analysis.reliance(trained, "tiny", dataset="tiny", grid=2)
    assert result.table["layer"].tolist() == ["pixels", "pixels", "unit2", "unit5", "unit10"]
    assert result.rows[0]["accuracy"] == pytest.approx(cache_tool.train(trained, "tiny").accuracy)
    assert {(row["class"], row["images"]) for row in result.summary["classes"]} == {
        (name, 5) for name in ("across", "down", "plain")
    }
    assert "cachetool reliance tiny --dataset tiny --erf 11" in analysis.report(trained).read_text()


def test_imagenets_classes_are_known_by_id_and_by_any_name_that_is_not_ambiguous():
    names = ["n01440764", "Tinca tinca", "great_white_shark", "tench, Tinca tinca", "crane", "unicorn"]
    assert _imagenet().labels(names) == dict(zip(names, (0, 0, 2, 0), strict=False))


def test_a_network_without_a_classifier_is_refused(workspace, images):
    with pytest.raises(InputError, match="no trained classifier"):
        analysis.reliance(workspace, images, backbone=nn.Sequential(*small_cnn()[:2]), size=32)
