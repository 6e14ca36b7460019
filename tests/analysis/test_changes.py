"""The changes that reliance makes, each against a plain loop with hooks."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from scipy.ndimage import gaussian_filter
from torch import nn

import cache_tool
from analysis.methods.reliance.changes import choose_changes, saved_tiles
from analysis.methods.reliance.measuring import measure_changes
from analysis.methods.reliance.places import noise_pictures, position_codes, usual_layers
from cache_tool import InputError
from cache_tool.models.loop import run
from tests.kit import hooked, relative_error, small_cnn

PLAIN = {"mean": 0, "std": 1, "size": 32, "fit": "squash"}  # The network gets the images as they are.
IMAGES = torch.randint(256, (5, 3, 32, 32), generator=torch.Generator().manual_seed(1)) / 255


def lively(network):
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        if weight.ndim > 1:
            nn.init.normal_(weight, std=0.5 if "pos" in name else weight[0].numel() ** -0.5)
    return network.eval()


def timm_vit(**more):
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2, "num_classes": 4}
    return lively(timm.models.VisionTransformer(**sizes | more))


class FromTransformers(nn.Module):
    def __init__(self, attention):
        super().__init__()
        sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, attn_implementation=attention)
        self.inner = lively(transformers.ViTForImageClassification(config))

    def forward(self, images):
        return self.inner(images).logits


def measured(network, layer=None, grid=None, change=None):
    """A function from a condition to its row and its embeddings, all the rows, and the orders of tiles."""
    model, changes = cache_tool.open_model(network, **PLAIN), choose_changes(layer, grid, change, None, None)
    found = run(measure_changes(model, changes), model.gather(IMAGES))
    rows, embeddings = found.facts["conditions"], found.arrays["embeddings"]

    def at(layer, change="shuffle", key="passes"):
        (row,) = (row for row in rows if (row["layer"], row["change"]) == (layer, change))
        return embeddings[:, row[key][0]]

    return (
        at,
        rows,
        {name: torch.from_numpy(orders[0]).long() for name, orders in saved_tiles(changes, found.pictures).items()},
    )


@torch.no_grad()
def embedding(network, head, images=IMAGES, layer=None, change=None):
    kept = []
    hooks = [network.get_submodule(head).register_forward_pre_hook(lambda _, given: kept.append(given[0]))]
    if layer:
        hooks.append(network.get_submodule(layer).register_forward_hook(lambda _, given, made: change(made)))
    network(images)
    for hook in hooks:
        hook.remove()
    return kept[0]


def shuffled(maps, orders, grid):
    tile, out = maps.shape[-1] // grid, maps.clone()
    for image, order in enumerate(orders.tolist()):
        for place, source in enumerate(order):
            (y, x), (top, left) = (tile * np.array(divmod(n, grid)) for n in (place, source))
            out[image, :, y : y + tile, x : x + tile] = maps[image, :, top : top + tile, left : left + tile]
    return out


def test_shuffles_controls_and_other_changes_of_a_cnn_equal_a_plain_loop():
    network, halve = small_cnn(), lambda values: values / 2
    changes = {"1": "shuffle", "2": "mirror", "3": "grey", "4": "blur:1.5", "halved": halve}
    at, rows, tiles = measured(network, "early,late", 2, changes)
    orders, mirrored = tiles["tiles 2"], IMAGES.clone()
    mirrored[..., :16, 16:], mirrored[..., 16:, :16] = IMAGES[..., :16, 16:].flip(3), IMAGES[..., 16:, :16].flip(3)
    pixels = {
        "none": IMAGES,
        "shuffle": shuffled(IMAGES, orders, 2),
        "mirror": IMAGES.flip(3),
        "grey": torchvision.transforms.functional.rgb_to_grayscale(IMAGES, 3),
        "blur:1.5": torch.from_numpy(gaussian_filter(IMAGES.numpy(), (0, 0, 1.5, 1.5))),
        "halved": IMAGES / 2,
    }
    for change, images in pixels.items():
        assert relative_error(at("pixels", change), embedding(network, "head.2", images)) < 1e-4, change
    assert relative_error(at("pixels", key="control"), embedding(network, "head.2", mirrored)) < 1e-5
    for change, function in (("shuffle", lambda maps: shuffled(maps, orders, 2)), ("halved", halve)):
        assert relative_error(at("early", change), embedding(network, "head.2", IMAGES, "early", function)) < 1e-5
    assert [row["note"] for row in rows if row["layer"] == "late"] == ["cannot matter", None]


@pytest.mark.parametrize(
    ("make", "block", "last", "head", "prefix"),
    [
        (lambda: timm_vit(reg_tokens=2), "blocks.0", "blocks.2", "head", 3),
        (lambda: FromTransformers("sdpa"), "inner.vit.layers.1", "inner.vit.layers.2", "inner.classifier", 1),
    ],
)
def test_position_codes_and_their_control_equal_a_plain_loop(make, block, last, head, prefix):
    network = make()
    at, rows, tiles = measured(network, [block, last], 4)
    codes = hooked(network, [block], noise_pictures(32))[block][:, prefix:].median(0).values
    model = cache_tool.open_model(network, **PLAIN)
    pictures = np.abs(run(model.scoring(), model.gather(IMAGES)).pictures).tolist()
    permuted = [np.random.default_rng([0, 0, picture]).permutation(16) for picture in pictures]

    def told(tokens, channels):
        tokens = tokens.clone()
        for image, order in enumerate(tiles["tiles 4"].tolist()):
            for place, source in enumerate(order):
                tokens[image, prefix + source] += (codes[place] - codes[source])[channels[image]]
        return tokens

    for key, channels in (("passes", [np.arange(16)] * len(IMAGES)), ("control", permuted)):
        truth = embedding(network, head, IMAGES, block, lambda tokens, channels=channels: told(tokens, channels))
        assert relative_error(at(block, key=key), truth) < 1e-4 < 0.01 < relative_error(truth, at("pixels", "none"))
    assert [(row["method"], row["note"]) for row in rows[2:]] == [("position codes", None), (None, "cannot matter")]


def test_a_place_that_always_holds_a_huge_vector_gets_no_code():
    maps = torch.randn(1, 8, 5, 5, generator=torch.Generator().manual_seed(0)).repeat(3, 1, 1, 1)
    maps[0, :, 0, 0] = maps[:, :, 4, 4] = 200
    expected = maps[1:2].clone()
    expected[..., 4, 4] = maps[1].flatten(1).median(1).values
    assert torch.equal(position_codes(maps), expected)


def test_before_the_first_block_exchanging_codes_is_shuffling_the_pixels():
    rows = measured(timm_vit(), "pos_drop", 4)[1]
    assert rows[2]["note"] == "same as pixels"


def test_rotary_positions_keep_the_plain_shuffle():
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 4}
    network = lively(timm.models.Eva(**sizes, use_abs_pos_emb=False, use_rot_pos_emb=True))
    assert measured(network, "blocks.0", 4)[1][-1]["method"] == "tiles"


def test_no_experiment_is_run_or_reported_twice():
    network = small_cnn()
    assert [row["layer"] for row in measured(network, "all", 2)[1] if not row["note"]] == [
        "pixels",
        "pixels",
        "early.0",
    ]
    rows = measured(timm_vit(), "patch_embed", 4)[1]
    assert (rows[2]["note"], rows[2]["passes"]) == ("same as pixels", rows[1]["passes"])


def test_default_layers_span_the_depth():
    def names(network, size=32):
        return [layer.name for layer in usual_layers(cache_tool.open_model(network, **PLAIN | {"size": size}).anatomy)]

    assert names(timm_vit(depth=12)) == [f"blocks.{n}" for n in range(1, 12, 2)]
    assert names(timm.create_model("test_resnet"), 64) == ["layer1", "layer2", "layer3", "layer4"]
    assert names(nn.Sequential(*(nn.Conv2d(3, 3, 3, padding=1) for _ in range(3)))) == ["0", "1", "2"]


def limited_by_hand(tokens, query, key, value, output, far):
    heads = [layer(tokens).unflatten(2, (2, 8)).transpose(1, 2) for layer in (query, key, value)]
    weights = (heads[0] @ heads[1].mT / 8**0.5).masked_fill(far, -torch.inf).softmax(3)
    return output((weights @ heads[2]).transpose(1, 2).flatten(2))


def timm_case():
    network = timm_vit()

    def parts(attention):
        return [lambda x, n=n: attention.qkv(x).chunk(3, 2)[n] for n in range(3)] + [attention.proj]

    return network, "head", {f"blocks.{n}": (block.attn, parts(block.attn)) for n, block in enumerate(network.blocks)}


def transformers_case(attention):
    network = FromTransformers(attention)
    layers = {f"inner.vit.layers.{n}": layer.attention for n, layer in enumerate(network.inner.vit.layers)}
    parts = {name: (at, [at.q_proj, at.k_proj, at.v_proj, at.o_proj]) for name, at in layers.items()}
    return network, "inner.classifier", parts


def torchvision_case():
    network, blocks = lively(torchvision.models.VisionTransformer(32, 8, 3, 2, 16, 16, num_classes=4)), {}
    for name, block in network.encoder.layers.named_children():
        at = block.self_attention
        parts = [lambda x, n=n, at=at: (x @ at.in_proj_weight.T + at.in_proj_bias).chunk(3, 2)[n] for n in range(3)]
        blocks[f"encoder.layers.{name}"] = at, [*parts, at.out_proj]
    return network, "heads.head", blocks


@pytest.mark.parametrize(
    "case", [timm_case, lambda: transformers_case("sdpa"), lambda: transformers_case("eager"), torchvision_case]
)
def test_a_radius_of_attention_equals_a_plain_loop_and_a_wide_one_changes_nothing(case):
    network, head, blocks = case()
    at, rows, _ = measured(network, change="attention:1,attention:6")
    far = torch.zeros(17, 17, dtype=torch.bool)
    for a, b in np.ndindex(16, 16):
        far[1 + a, 1 + b] = abs(a // 4 - b // 4) + abs(a % 4 - b % 4) > 1
    assert [row["layer"] for row in rows if row["change"] == "attention:1"] == [*blocks, "all"]
    for layer in (next(iter(blocks)), "all"):
        hooks = []
        for attention, parts in blocks.values() if layer == "all" else [blocks[layer]]:

            def replace(module, given, named, made, parts=parts):
                limited = limited_by_hand(given[0] if given else named["hidden_states"], *parts, far)
                return (limited, None) if isinstance(made, tuple) else limited

            hooks.append(attention.register_forward_hook(replace, with_kwargs=True))
        truth = embedding(network, head)
        for hook in hooks:
            hook.remove()
        assert (
            relative_error(at(layer, "attention:1"), truth) < 1e-4 < 0.01 < relative_error(truth, at("pixels", "none"))
        )
        assert relative_error(at(layer, "attention:6"), at("pixels", "none")) < 1e-5


def test_attention_that_cannot_be_reached_is_refused():
    sizes = {"img_size": 32, "patch_size": 4, "embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
    for network, layer, cause in (
        (small_cnn(), None, "no attention"),
        (timm.models.SwinTransformer(**sizes), None, "windows"),
        (timm_vit(), "norm", "no attention"),
    ):
        with pytest.raises(InputError, match=cause):
            measured(network, layer, change="attention:1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((None, None, None, 1000, 0), "repeats"),
        ((None, range(2, 500), None, 1, 0), "limit"),
        ((None, 4, "mirror", 1, 0), "needs `change` shuffle"),
        (("late", None, "grey", 1, 0), "at the pixels"),
        ((None, None, "blur", 1, 0), "blur:SIGMA"),
    ],
)
def test_options_past_a_limit_or_without_effect_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        choose_changes(*options)
