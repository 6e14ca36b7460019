"""Loading a backbone: which weights run, what they are fed, and what their library declares."""

import shutil
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from torch.testing import assert_close
from torchvision.transforms import Normalize

from cache_tool import InputError
from cache_tool.artifacts.building import build
from cache_tool.backbones.opening import open_pretrained
from cache_tool.backbones.pretrained import Pretrained
from cache_tool.images.transform import Transform
from cache_tool.loading import libraries
from cache_tool.loading.backbone import load_backbone
from cache_tool.loading.origin import parse_origin
from cache_tool.networks.weights import clone, save_weights, seeded
from cache_tool.recipe import PRESETS

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)).resize((90, 60), 2)


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def saved(folder, model, processor=None):
    model.eval().save_pretrained(folder)
    (processor or hf.ViTImageProcessor(size=SQUARE)).save_pretrained(folder)
    return f"hf:{folder}"


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def pixels(processor=None, picture=PICTURE):
    return (processor or hf.ViTImageProcessor(size=SQUARE))(picture, return_tensors="pt")["pixel_values"]


def output(loaded, picture=PICTURE):
    return loaded.network(Transform(loaded.preprocessing)(picture)[None])


def opened(workspace, backbone, **options):
    return open_pretrained(workspace, backbone, options, PRESETS["paper"].preprocessing)[0]


def both_ways(workspace, backbone, **options):
    """The backbone from memory and from a workspace, which must be the same."""
    plain = load_backbone(backbone, **options)
    step, preprocessing = open_pretrained(workspace, backbone, options, PRESETS["paper"].preprocessing)
    kept = plain._replace(network=step.network(workspace))
    assert (step.label, preprocessing) == (plain.name, plain.preprocessing)
    assert vars(kept.network.declared) | {"encode_text": 0} == vars(plain.network.declared) | {"encode_text": 0}
    assert_close(output(kept), output(plain))
    return kept


def small(channels=3):
    return nn.Sequential(nn.Conv2d(channels, 4, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5))


def test_a_module_stays_as_it_was_and_its_watching_hooks_are_left_behind(workspace):
    model, seen, by_name = small().double().train(), [], {}
    model[0].register_forward_hook(lambda layer, given, made: seen.append(made))
    model[3].register_forward_pre_hook(partial(lambda name, layer, given: by_name.update({name: given}), "fc"))
    for backbone in (model, lambda: model):
        network = both_ways(workspace, backbone, size=32).network
        assert not network.model[0]._forward_hooks and not network.model[3]._forward_pre_hooks
    assert (seen, by_name, model.training, model[0].weight.dtype) == ([], {}, True, torch.float64)
    assert len(model[0]._forward_hooks) == 1


def test_hooks_that_compute_stay_and_follow_every_copy():
    class Tapping(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.taps = small(), {}
            self.inner[3].register_forward_hook(lambda layer, given, made: self.taps.update(logits=made))

        def forward(self, images):
            self.inner(images)
            return self.taps.pop("logits")

    def lesion(layer, given, made):
        calls.append(1)
        made[:, 0] = 0

    def limit(layer, given, made):
        return made.clamp(max=50) if made.max() > 50 else None

    model, calls, images = Tapping(), [], 1000 * torch.rand(2, 3, 32, 32)
    model.inner[0].register_forward_hook(lesion)
    model.inner[0].register_forward_hook(limit)
    ours = clone(load_backbone(model, size=32).network)(images)
    assert calls == []
    assert_close(ours, model(images))


@pytest.mark.parametrize("backbone", [np.zeros((99, 99)), small().state_dict(), None, "x" * 999, lambda: [0] * 999])
def test_a_backbone_of_the_wrong_type_gets_a_short_message(backbone):
    with pytest.raises(InputError) as error:
        load_backbone(backbone)
    assert len(str(error.value)) < 200


def test_a_mean_in_bytes_is_refused_with_the_numbers_to_give():
    with pytest.raises(InputError, match=r"0\.4,0\.4,0\.4 `std` 0\.2,0\.2,0\.2"):
        load_backbone(small, mean=102, std=51)


@pytest.mark.parametrize(("fit", "rows", "columns"), [("crop", 0, 0), ("squash", 32, 8), ("pad", 16, 8)])
def test_fit_decides_what_is_left_of_a_pictures_end(workspace, fit, rows, columns):
    picture = np.zeros((64, 128, 3), np.uint8)
    picture[2:-2, 2:32] = 255
    loaded = both_ways(workspace, timm.create_model("test_resnet"), fit=fit, size=32)
    bright = Transform(loaded.preprocessing)(Image.fromarray(picture))[0] > 0.2
    assert abs(bright.any(1).sum() - rows) <= 2 and abs(bright.any(0).sum() - columns) <= 1


def test_a_network_of_one_channel_gets_pillows_grey(workspace):
    model = small(1)
    loaded = both_ways(workspace, model, mean=0.5, std=0.25, size=32, fit="squash")
    grey = torch.tensor(np.array(PICTURE.resize((32, 32), 2).convert("L"))) / 255
    assert_close(output(loaded), model((grey[None, None] - 0.5) / 0.25), atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="one channel"):
        load_backbone(timm.create_model("test_resnet", in_chans=1, pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)}))


@pytest.mark.parametrize(
    "make",
    [
        partial(hf.MobileViTImageProcessor, size={"shortest_edge": 40}, crop_size=SQUARE),
        partial(hf.LevitImageProcessor, size={"shortest_edge": 32}, crop_size=SQUARE),
        partial(hf.EfficientNetImageProcessor, size=SQUARE),
        partial(hf.PoolFormerImageProcessor, size={"shortest_edge": 32}, crop_size=SQUARE),
    ],
)
def test_a_processor_is_repeated_whatever_it_does_to_colours(tmp_path, make):
    loaded = load_backbone(saved(tmp_path, hf.ViTModel(hf.ViTConfig(**VISION)), make()))
    loaded.network.model = nn.Identity()
    assert_close(output(loaded), pixels(make()), atol=1e-4, rtol=0)


def test_a_processor_that_keeps_proportions_needs_a_fit(tmp_path):
    processor = hf.BitImageProcessor(size={"shortest_edge": 32}, do_center_crop=False)
    model, square = hf.ViTModel(hf.ViTConfig(**VISION)), PICTURE.resize((50, 50))
    with pytest.raises(InputError, match="`fit`"):
        load_backbone(backbone := saved(tmp_path, model, processor))
    assert_close(output(load_backbone(backbone, fit="crop"), square), model(pixels(processor, square)).pooler_output)


class Wrapper(nn.Module):
    def __init__(self, inner, pick=lambda output: output):
        super().__init__()
        self.inner, self.pick = inner, pick

    def forward(self, images):
        return self.pick(self.inner(images))


def test_a_timm_model_that_pads_with_its_mean_needs_a_fit(tmp_path):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": "border"})
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    for backbone in (f"timm:{tmp_path}", model):
        with pytest.raises(InputError, match="oblong"):
            load_backbone(backbone)
        assert load_backbone(backbone, fit="pad").preprocessing.pad


def test_a_wrapped_transformers_model_gets_its_processors_pixels_or_is_refused(tmp_path):
    model = hf.ViTModel(hf.ViTConfig(**VISION))
    with pytest.raises(InputError, match="not normalised"):
        load_backbone(Wrapper(model), size=32)
    saved(tmp_path, model)
    loaded = load_backbone(Wrapper(hf.ViTModel.from_pretrained(tmp_path), lambda output: output.pooler_output))
    assert_close(output(loaded), model(pixels()).pooler_output)
    assert loaded.network.declared.classifier is False


def test_an_open_clip_tower_overrules_its_timm_trunk():
    tower = Wrapper(timm.create_model("test_resnet"))
    tower.image_mean, tower.image_std, tower.image_size = (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), (48, 48)
    loaded, images = load_backbone(tower), torch.rand(1, 3, 48, 48)
    assert (loaded.preprocessing.resize, loaded.preprocessing.size) == (48, 48)
    assert_close(loaded.network(images), tower.eval()(Normalize(tower.image_mean, tower.image_std)(images)))


def test_a_masked_autoencoder_sees_every_patch_in_order(workspace, tmp_path):
    backbone = saved(tmp_path / "m", hf.ViTMAEModel(hf.ViTMAEConfig(**VISION)))
    whole = hf.ViTMAEModel.from_pretrained(tmp_path / "m", mask_ratio=0.0)
    truth = whole(pixels(), noise=torch.arange(16.0)[None]).last_hidden_state
    assert_close(output(both_ways(workspace, backbone)), truth[:, 0])
    assert_close(output(load_backbone(hf.ViTMAEModel.from_pretrained(tmp_path / "m"))).last_hidden_state, truth)


def test_missing_weights_are_refused_if_the_features_depend_on_them(workspace, tmp_path):
    model = hf.Dinov2Model(hf.Dinov2Config(**VISION))
    backbone = saved(tmp_path / "m", model)
    rewrite(tmp_path / "m", lambda state: {key: value for key, value in state.items() if "mask_token" not in key})
    assert_close(output(both_ways(workspace, backbone)), model(pixels()).pooler_output)
    rewrite(tmp_path / "m", lambda state: {key: value for key, value in state.items() if "cls_token" not in key})
    with pytest.raises(InputError, match=r"cls_token.*at random"):
        load_backbone(backbone)


def test_random_weights_that_an_earlier_version_stored_are_refused(workspace, tmp_path, monkeypatch):
    backbone = saved(tmp_path / "m", hf.ViTModel(hf.ViTConfig(**VISION)))
    rewrite(tmp_path / "m", lambda state: {f"backbone.{key}": value for key, value in state.items()})
    with monkeypatch.context() as patch:
        patch.setattr(libraries, "store", lambda *given: {"unloaded": ["embeddings."], "preprocessing": None})
        build(workspace, [Pretrained(**vars(parse_origin(backbone, {})))])
    with pytest.raises(InputError, match="at random"):
        opened(workspace, backbone)


@pytest.mark.parametrize(
    ("settings", "dropped", "classifier", "names", "multi_label"),
    [
        ({"num_labels": 3}, "nothing", True, (), False),
        (
            {"id2label": {0: "a", 1: "b"}, "problem_type": "multi_label_classification"},
            "nothing",
            True,
            ("a", "b"),
            True,
        ),
        ({"num_labels": 2, "problem_type": "regression"}, "nothing", False, (), False),
        ({"num_labels": 3}, "classifier", False, (), False),
    ],
)
def test_a_transformers_head_is_declared(workspace, tmp_path, settings, dropped, classifier, names, multi_label):
    model = hf.ViTForImageClassification(hf.ViTConfig(**VISION, **settings))
    backbone = saved(tmp_path / "m", model)
    rewrite(tmp_path / "m", lambda state: {key: value for key, value in state.items() if dropped not in key})
    declared = (loaded := both_ways(workspace, backbone)).network.declared
    assert (declared.classifier, declared.class_names, declared.multi_label) == (classifier, names, multi_label)
    assert_close(output(loaded), model(pixels()).logits if classifier else model.vit(pixels())[0][:, 0])


def test_a_pooler_without_weights_gives_way_to_the_class_token(workspace, tmp_path):
    model = hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False)
    assert_close(output(both_ways(workspace, saved(tmp_path / "m", model))), model(pixels())[0][:, 0])


def test_a_folder_that_has_changed_is_not_stored_under_its_old_key(workspace, tmp_path):
    step = opened(workspace, saved(tmp_path / "m", hf.ViTModel(hf.ViTConfig(**VISION))))
    shutil.rmtree(workspace.get(step).path)
    saved(tmp_path / "m", hf.ViTModel(hf.ViTConfig(**VISION)))
    with pytest.raises(InputError, match="has changed"):
        step.network(workspace)


def test_an_adapter_is_refused(tmp_path):
    backbone = saved(tmp_path, hf.ViTModel(hf.ViTConfig(**VISION)))
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="adapter"):
        load_backbone(backbone)


def test_timm_declares_projections_names_and_class_tokens_also_through_a_wrapper():
    make = partial(timm.create_model, embed_dim=8, depth=1, num_heads=1, img_size=32)
    clip = make("vit_base_patch16_clip_224.laion2b")
    assert load_backbone(clip).network.declared.classifier is False
    assert load_backbone(Wrapper(clip)).network.declared.classifier is False
    assert load_backbone(nn.Sequential(clip, nn.Linear(512, 3))).network.declared.classifier is None
    assert load_backbone(make("vit_base_patch16_clip_224.laion2b", num_classes=9)).network.declared.classifier is None
    assert load_backbone(make("vit_wee_patch16_reg1_gap_256")).network.declared.class_token is False
    declared = load_backbone(make("vit_tiny_patch16_224.augreg_in21k")).network.declared
    assert (declared.class_token, len(declared.class_names), declared.class_names[0]) == (True, 21843, "n00004475")


@pytest.mark.parametrize("prefix", ["timm:", "timm:local-dir:", "hf:"])
def test_a_folder_that_timm_saved_loads_with_its_names(workspace, tmp_path, prefix):
    model, folder = timm.create_model("test_resnet", num_classes=2).eval(), tmp_path / "m"
    timm.models._hub.save_for_hf(model, folder, {"label_names": ["moth", "wasp"]}, safe_serialization=True)
    loaded, step = both_ways(workspace, f"{prefix}{folder}"), opened(workspace, f"{prefix}{folder}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_close(output(loaded), model(transform(PICTURE)[None]))
    shutil.rmtree(folder)
    assert step.network(workspace).declared.class_names == ("moth", "wasp")


@pytest.mark.parametrize("backbone", ["timm:test_resnet", partial(timm.create_model, "test_resnet")])
def test_a_checkpoint_brings_its_own_number_of_classes(workspace, tmp_path, backbone):
    model, images = timm.create_model("test_resnet", num_classes=7).eval(), torch.rand(1, 3, 32, 32)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    network = both_ways(workspace, backbone, weights=tmp_path / "w.pt", mean=0, std=1).network
    assert_close(network(images), model(images))
    assert network.declared.classifier is not False
    torch.save({key: value for key, value in model.state_dict().items() if "fc." not in key}, tmp_path / "w.pt")
    declared = load_backbone(backbone, weights=tmp_path / "w.pt").network.declared
    assert (declared.classifier, declared.unloaded) == (False, ("fc.",))


def test_a_classifier_that_an_earlier_version_left_out_is_read_from_the_checkpoint(workspace, tmp_path, monkeypatch):
    def store_without_head(origin, folder):
        with seeded():
            usual = timm.create_model("test_resnet")
        usual.load_state_dict({key: value for key, value in model.state_dict().items() if "fc." not in key}, False)
        save_weights(usual, folder)
        return {"unloaded": ["fc."], "mean": [0], "std": [1], "preprocessing": None}

    model = timm.create_model("test_resnet", num_classes=7)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    monkeypatch.setattr(libraries, "store", store_without_head)
    step = opened(workspace, "timm:test_resnet", weights=tmp_path / "w.pt")
    earlier = workspace.get(step)
    monkeypatch.undo()
    for _ in ("as it was stored", "stored again, which must leave its results current"):
        network = step.network(workspace)
        assert network.declared.classifier and network.model.fc.weight.equal(model.fc.weight)
        assert workspace.get(step).manifest["weights"] == earlier.manifest["weights"]
        shutil.rmtree(workspace.get(step).path)


def test_googlenets_checkpoint_needs_its_input_transform_stated_and_no_auxiliary_heads(tmp_path):
    model, images = torchvision.models.googlenet(aux_logits=False, init_weights=False).eval(), torch.rand(1, 3, 32, 32)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match="transform_input"):
        load_backbone("torchvision:googlenet", weights=tmp_path / "w.pt")
    network = load_backbone("torchvision:googlenet.DEFAULT", weights=tmp_path / "w.pt").network
    assert (network.declared.classifier, network.declared.unloaded) == (True, ("aux1.", "aux2."))
    assert_close(network(images), model(2 * images - 1))


def test_a_hub_model_is_pinned_to_its_commit_and_a_revision_can_be_named(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, versions = tmp_path / "hub" / "models--lab--net", {}
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        saved(repository / "snapshots" / commit, versions.setdefault(commit, hf.ViTModel(hf.ViTConfig(**VISION))))
    (repository / "refs" / "main").write_text("a" * 40)
    first = opened(workspace, "hf:lab/net")
    summary = workspace.get(first).summary
    assert (summary["commit"], summary["versions"]["transformers"]) == ("a" * 40, hf.__version__)
    (repository / "refs" / "main").write_text("b" * 40)
    assert opened(workspace, "hf:lab/net").key == first.key
    shutil.rmtree(workspace.get(first).path)
    assert opened(workspace, "hf:lab/net").key != first.key
    assert first.network(workspace).model.pooler.dense.weight.equal(versions["a" * 40].pooler.dense.weight)
    for commit, model in versions.items():
        assert_close(output(both_ways(workspace, f"hf:lab/net@{commit}")), model(pixels()).pooler_output)


@pytest.mark.parametrize(("family", "padding"), [("CLIP", True), ("Siglip", "max_length")])
def test_text_weights_give_transformers_own_logits(workspace, tmp_path, family, padding):
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["pad", "a", "cat", "dog", "end"])}, "pad"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A end", special_tokens=[("end", 4)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad", model_max_length=8)
    text = TINY | {
        "vocab_size": 5,
        "max_position_embeddings": 8,
        "bos_token_id": 1,
        "eos_token_id": 4,
        "pad_token_id": 0,
    }
    model = getattr(hf, f"{family}Model")(getattr(hf, f"{family}Config")(text_config=text, vision_config=VISION))
    for name, parameter in model.named_parameters(recurse=False):
        parameter.fill_(2 if name == "logit_scale" else -3)
    backbone, prompts = saved(tmp_path / "m", model), ["a cat", "dog", "a dog a cat"] * 30
    with pytest.raises(InputError, match="tokenizer"):
        load_backbone(backbone).network.declared.encode_text(prompts)
    tokenizer.save_pretrained(tmp_path / "m")
    truth = model(**tokenizer(prompts, padding=padding, return_tensors="pt"), pixel_values=pixels()).logits_per_image
    for loaded in (load_backbone(backbone), both_ways(workspace, backbone)):
        weights, biases = loaded.network.declared.encode_text(prompts)
        assert_close(nn.functional.normalize(output(loaded)) @ weights.T + biases, truth)
        assert not any("text" in name for name in loaded.network.state_dict())
        shutil.rmtree(tmp_path / "m", ignore_errors=True)  # The workspace has all that it needs.
