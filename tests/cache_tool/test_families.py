"""Many families of networks give their library's own numbers, or a refusal with the true cause."""

from functools import partial

import pytest
import timm
import torch
import transformers
from torchvision import models as tv

import cache_tool
from analysis.methods.reliance.places import usual_layers
from tests import families
from tests.families import CLASSES

TOKENS = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "test_mambaout": {},
    "vit_tiny_patch16_224": TOKENS | {"reg_tokens": 2},
    "deit_tiny_distilled_patch16_224": TOKENS,
    "beit_base_patch16_224": TOKENS,
    "eva02_tiny_patch14_224": TOKENS,
    "cait_xxs24_224": TOKENS,
    "xcit_nano_12_p8_224": TOKENS,
    "convit_tiny": {"img_size": 64, "depth": 2, "local_up_to_layer": 1},
    "swin_tiny_patch4_window7_224": {
        "img_size": 32,
        "embed_dim": 8,
        "depths": (2, 1),
        "num_heads": (1, 2),
        "window_size": 4,
    },
    "hiera_tiny_224": {"img_size": (64, 64), "embed_dim": 32, "stages": (1, 1, 1, 1)},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1), "embed_dims": (8, 8, 20, 16)},
}
TORCHVISION = {
    "densenet": partial(tv.DenseNet, 4, (2, 2), 8),
    "squeezenet": tv.squeezenet1_1,
    "shufflenet": partial(tv.ShuffleNetV2, [1, 1, 1], [8, 16, 16, 32, 32]),
    "mobilenet": partial(tv.MobileNetV2, width_mult=0.25, inverted_residual_setting=[[1, 16, 1, 1], [2, 32, 2, 2]]),
    "vit": partial(tv.VisionTransformer, 64, 16, 2, 2, 16, 16),
    "swin": partial(tv.SwinTransformer, [4, 4], 8, [2, 1], [1, 2], [4, 4]),
}
BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = BLOCKS | {"image_size": 32, "patch_size": 8}
TRANSFORMERS = {
    "ViTForImageClassification": PATCHES,
    "ResNetForImageClassification": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    "SegformerForImageClassification": {
        "num_encoder_blocks": 2,
        "depths": [1, 1],
        "hidden_sizes": [8, 16],
        "num_attention_heads": [1, 2],
        "sr_ratios": [2, 1],
    },
    "SwinModel": {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
    "Dinov2WithRegistersModel": PATCHES,
    "DINOv3ViTModel": PATCHES | {"num_register_tokens": 2},
    "RTDetrResNetBackbone": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    "SiglipVisionModel": PATCHES,
    "CLIPModel": {"vision_config": PATCHES, "text_config": BLOCKS | {"vocab_size": 50}, "projection_dim": 8},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(family):
    maps = families.check_layers_and_features(family)
    rows = families.check_reliance(family)
    assert len(maps) > 2
    assert rows[1]["similarity"] < 0.999 and any(row["layer"] != "pixels" and row["method"] for row in rows)
    families.check_evidence(family)
    return maps


@pytest.mark.parametrize("name", TIMM)
def test_a_family_of_timm_gives_its_own_numbers(name):
    network = timm.create_model(name, num_classes=CLASSES, **TIMM[name])
    family = families.of_timm(network, 32 if TIMM[name].get("img_size") == 32 else 64)
    families.check_timms_own_maps(family, check(family))


def test_the_default_layers_of_reliance_are_no_side_branches_and_no_dropout():
    def usual(network):
        return [layer.name for layer in usual_layers(cache_tool.open_model(network, mean=0, std=1).anatomy)]

    sizes = {"embed_dim": 8, "depths": (1, 1, 2, 1), "num_heads": (1, 1, 1, 1)}
    assert usual(timm.models.GlobalContextVit(img_size=64, **sizes)) == ["stages.0", "stages.1", "stages.2", "stages"]
    assert usual(timm.create_model("test_vit", img_size=32, depth=2)) == ["blocks.0", "blocks.1"]


@pytest.mark.parametrize("name", TORCHVISION)
def test_a_family_of_torchvision_gives_its_own_numbers(name):
    check(families.of_torchvision(TORCHVISION[name](num_classes=CLASSES), 64))


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_family_of_transformers_gives_its_own_numbers(name, tmp_path):
    kind = getattr(transformers, name)
    check(families.of_transformers(kind(kind.config_class(num_labels=CLASSES, **TRANSFORMERS[name])), 32, tmp_path))
