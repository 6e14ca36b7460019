import csv
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
import xarray
from PIL import Image
from torch import nn

import cache_tool
import cache_tool.cache.extraction
from cache_tool import CachetoolError, InputError
from cache_tool.experiments import measurements
from cache_tool.images import pictures
from cache_tool.models.frozen import Frozen
from tests.kit import centre_crops, flip_bit, hooked, photos, picture, relative_error, run_json, small_cnn


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return photos(tmp_path_factory.mktemp("flat"), ["b.jpg", "a10.png", "a2.png", "=1+1.png", "sub/c, d.png"])


def opened(folder, paths):
    return [Image.open(folder / path).convert("RGB") for path in paths]


@pytest.mark.parametrize(
    ("name", "layers", "pool", "reduce"),
    [
        ("test_resnet", "conv1.6,bn1,layer2,global_pool,fc", "mean", lambda x: x.mean((2, 3)) if x.ndim == 4 else x),
        ("test_resnet", "layer1,layer3", "max", lambda x: x.amax((2, 3))),
        ("test_vit", "blocks.1,norm", "cls", lambda x: x[:, 0]),
        ("test_vit", "blocks.1,norm", "mean", lambda x: x[:, 1:].mean(1)),
        ("test_vit", "patch_embed,blocks.2", "none", lambda x: x),
    ],
)
def test_features_are_those_of_timms_own_pipeline(workspace, flat, tmp_path, name, layers, pool, reduce):
    torch.manual_seed(0)
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    found = cache_tool.features(
        workspace, flat, backbone=f"timm:{name}", weights=tmp_path / "w.pt", layer=layers, pool=pool
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    truth = hooked(model, layers.split(","), torch.stack(list(map(transform, opened(flat, found.paths)))))
    for layer, output in truth.items():
        assert found[layer].shape == reduce(output).shape and relative_error(found[layer], reduce(output)) < 0.01


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TOKENS = SMALL | {"image_size": 32, "patch_size": 8}
CROP = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}


@pytest.mark.parametrize(
    ("kind", "config", "processor", "settings", "layer"),
    [
        ("ViTForImageClassification", TOKENS, "ViT", {"size": {"height": 32, "width": 32}}, "layernorm"),
        ("Dinov2Model", TOKENS, "Bit", CROP, "layernorm"),
        ("CLIPModel", {"vision_config": TOKENS, "text_config": SMALL}, "CLIP", CROP, "visual_projection"),
        (
            "ResNetForImageClassification",
            {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
            "ConvNext",
            {"size": {"shortest_edge": 32}},
            "encoder.stages.1",
        ),
    ],
)
def test_features_are_those_of_transformers_own_pipeline(
    workspace, flat, tmp_path, kind, config, processor, settings, layer
):
    torch.manual_seed(0)
    kind, processor = getattr(transformers, kind), getattr(transformers, f"{processor}ImageProcessor")(**settings)
    kind(kind.config_class(**config)).save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    found = cache_tool.features(workspace, flat, backbone=f"hf:{tmp_path / 'model'}", layer=[layer, "all"], pool="none")
    model, names = transformers.AutoModel.from_pretrained(tmp_path / "model"), found.table["layer"].tolist()
    pixels = processor(images=opened(flat, found.paths), return_tensors="pt")["pixel_values"]
    truth = hooked(model, names, pixels, getattr(model, "get_image_features", model))
    assert len(names) > 3 and max(relative_error(found[name], truth[name]) for name in names) < 0.01


def test_a_repositorys_own_code_is_never_run(workspace, flat, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="runs none"):
        cache_tool.features(workspace, flat, backbone=f"hf:{tmp_path}", layer="all")
    assert not (tmp_path / "ran").exists()


def test_all_means_the_listed_layers_and_takes_one_pass(workspace, flat, monkeypatch):
    options, seen = {"backbone": small_cnn(), "size": 32}, []
    listed = [row["layer"] for row in cache_tool.list_layers(workspace, **options)]
    run = Frozen.__call__
    monkeypatch.setattr(
        Frozen, "__call__", lambda self, images, kinds=None: seen.append(len(images)) or run(self, images)
    )
    assert cache_tool.features(workspace, flat, layer="all", **options).table["layer"].tolist() == listed
    assert sum(seen) == 1 + 5  # One fixed picture shows the shapes.
    with pytest.raises(InputError, match="has no class token"):
        cache_tool.features(workspace, flat, layer="all", pool="cls", **options)


def test_every_format_has_the_same_rows_in_the_tables_order(trained, images, tmp_path):
    paths = ["plain/03.png", "across/11.png", "down/00.png"]
    shutil.copytree(images, tmp_path / "copy")
    (tmp_path / "copy/list.csv").write_text("My images\n\nFile\n" + "\n".join(paths))
    for suffix in ("npz", "csv", "zarr", "zarr"):
        options = {"dataset": "tiny", "layer": "gap,logits", "output": tmp_path / f"out.{suffix}"}
        cache_tool.features(trained, tmp_path / "copy/list.csv", **options)
    stored, labelled = np.load(tmp_path / "out.npz"), xarray.open_zarr(tmp_path / "out.zarr")
    header, *lines = csv.reader((tmp_path / "out.csv").open())
    assert stored["paths"].tolist() == labelled["paths"].values.tolist() == [line[0] for line in lines] == paths
    truth = cache_tool.load_base(cache_tool.train(trained, "tiny"))(centre_crops(images, paths)).detach()
    assert stored["logits"].dtype == np.float32 and relative_error(stored["logits"], truth) < 1e-3
    assert header[-1] == "logits_2" and (np.float32([line[-3:] for line in lines]) == stored["logits"]).all()
    assert (labelled["gap"].values == stored["gap"]).all()
    whole = run_json(
        trained, "features", "tiny", "--dataset", "tiny", "--layer", "gap", "--output", tmp_path / "out.npz"
    )
    assert whole["rows"][0]["shape"] == [75, 128] and np.load(tmp_path / "out.npz")["labels"][-1] == "plain"


def test_an_output_destroys_nothing_and_names_stay_text(workspace, flat, tmp_path):
    options = {"backbone": small_cnn(), "size": 32, "layer": "late"}
    picture(tmp_path / "mine.zarr/keep.png")
    (tmp_path / "list.csv").write_text(f"path\n{flat / 'b.jpg'}")
    for images, output in ((flat, "mine.zarr"), (tmp_path / "list.csv", "list.csv"), (flat, "out.txt")):
        with pytest.raises(InputError, match="`output`"):
            cache_tool.features(workspace, images, output=tmp_path / output, **options)
    assert (tmp_path / "mine.zarr/keep.png").exists()
    cache_tool.features(workspace, flat, output=tmp_path / "out.csv", **options)
    names = [row["path"] for row in csv.DictReader((tmp_path / "out.csv").open())]
    assert names == ["'=1+1.png", "a10.png", "a2.png", "b.jpg", "sub/c, d.png"]


def test_unreadable_images_are_named_or_left_out(workspace, flat, tmp_path):
    (shutil.copytree(flat, tmp_path / "copy") / "broken.jpg").write_text("no picture")
    options = {"backbone": small_cnn(), "size": 32, "layer": "late"}
    with pytest.raises(InputError, match=r"(?s)broken\.jpg.*skip_unreadable"):
        cache_tool.features(workspace, tmp_path / "copy", **options)
    assert len(cache_tool.features(workspace, tmp_path / "copy", skip_unreadable=True, **options).paths) == 5


@pytest.fixture
def decodes(monkeypatch):
    """How many images were decoded at the size that networks get."""
    sizes, decode = [], pictures.decode
    monkeypatch.setattr(
        pictures, "decode", lambda content, steps, *more: sizes.append(steps.size) or decode(content, steps, *more)
    )
    return lambda: (sizes.count(32), sizes.clear())[0]


def test_features_resume_and_only_new_images_are_run(workspace, images, tmp_path, monkeypatch, decodes):
    folder = shutil.copytree(images, tmp_path / "copy")
    options = {"backbone": small_cnn(), "size": 32, "layer": "early,late"}
    monkeypatch.setattr(measurements, "IMAGES_PER_PART", 16)
    monkeypatch.setattr("cache_tool.system.store.SHARD_BYTES", 1024)
    part = measurements._part
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            measurements,
            "_part",
            lambda *given: part(*given) if given[-2] < 64 else (_ for _ in ()).throw(KeyboardInterrupt),
        )
        cache_tool.features(workspace, folder, **options)
    cache_tool.features(workspace, folder, **options)
    assert decodes() == 75
    picture(folder / "across/new.png", 1), picture(folder / "down/03.png", 2)
    found = cache_tool.features(workspace, folder, **options)
    assert decodes() == 2
    whole = cache_tool.features(cache_tool.Workspace(tmp_path / "fresh"), folder, **options)
    assert found.paths == whole.paths and relative_error(found["late"], whole["late"]) < 1e-4


def maps(artifact):
    cache = cache_tool.open_cache(artifact)
    splits = (cache.train, cache.train.view(1), cache.test)
    return torch.stack([one for split in splits for one, _ in split]), cache.test.paths


@pytest.mark.parametrize("damaged", [False, True])
def test_layers_share_a_pass_and_added_images_alone_are_extracted(
    workspace, images, tmp_path, monkeypatch, decodes, damaged
):
    folder, options, seen = shutil.copytree(images, tmp_path / "copy"), {"backbone": small_cnn()}, []
    recipe, fresh = {"preset": "small", "size": 32, "resize": 44, "views": 2}, cache_tool.Workspace(tmp_path / "fresh")
    monkeypatch.setattr("cache_tool.system.store.SHARD_BYTES", 40_000)
    code = cache_tool.cache.extraction._code
    monkeypatch.setattr("cache_tool.cache.extraction._code", lambda *given: seen.append(len(given[1])) or code(*given))
    cache_tool.add_data(workspace, "d", folder, **recipe)
    before = cache_tool.extract(workspace, "d", layer="early,late", **options)
    assert (sum(seen), decodes(), seen.clear()) == (2 * 60 + 15, 75, None)
    if damaged:
        flip_bit(before[1].path / "test/features/c.0.0.0.0.0")
    picture(folder / "across/new.png", 1), picture(folder / cache_tool.open_cache(before[0]).train.paths[30], 2)
    after = cache_tool.extract(workspace, "d", layer="early,late", **options)
    assert decodes() == 2 and (sum(seen) > 4 if damaged else sum(seen) == 4)
    shutil.copytree(workspace.path / "scans", fresh.path / "scans")
    cache_tool.add_data(fresh, "d", folder, **recipe)
    for layer, cache in zip(("early", "late"), after, strict=True):
        (ours, paths), (alone, _) = maps(cache), maps(cache_tool.extract(fresh, "d", layer=layer, **options))
        assert relative_error(ours, alone) < 0.01 and paths == cache_tool.open_cache(before[0]).test.paths


def test_maps_that_are_not_finite_publish_nothing(workspace, flat):
    model = nn.Sequential(nn.Conv2d(3, 4, 3))
    model[0].weight.data *= torch.inf
    with pytest.raises(CachetoolError, match="not finite"):
        cache_tool.features(workspace, flat, backbone=model, size=32, layer="0")
    assert not workspace.folders("features")


def test_verify_repairs_features_and_their_list_of_images(trained, images):
    options = {"dataset": "tiny", "layer": "gap"}
    found = cache_tool.features(trained, images, **options)
    before = found["gap"]
    flip_bit(found.path / "gap/c.0.0")
    with pytest.raises(cache_tool.DamageError):
        found["gap"]
    assert [row["outcome"] for row in cache_tool.verify(trained)] == ["rebuilt"]
    flip_bit(trained.folders("imagesets")[0] / "index.json")
    assert cache_tool.verify(trained)[0]["outcome"].startswith("removed")
    assert (cache_tool.features(trained, images, **options)["gap"] == before).all()
