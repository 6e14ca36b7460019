"""Whole scripts as a researcher writes them, with timm, ImageFolder, DataLoader and forward hooks.

Usage: python -m benchmarks.scripts TASK IMAGES MODEL LAYERS
"""

import os
import sys
import tempfile
from contextlib import nullcontext
from functools import partial

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDES = {"layer1": 56, "layer2": 28, "layer3": 14, "layer4": 7}  # Of a ResNet's maps.


def opened(images, name):
    model = timm.create_model(name, pretrained=True).eval().to(DEVICE)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, DataLoader(ImageFolder(images, transform), 32, num_workers=min(8, os.cpu_count()))


def features(images, name, layers):
    (model, loader), kept = opened(images, name), {layer: [] for layer in layers}
    for layer, own in kept.items():
        model.get_submodule(layer).register_forward_hook(lambda *call, own=own: own.append(call[2].mean((2, 3)).cpu()))
    for batch, _ in loader:
        model(batch.to(DEVICE))
    with tempfile.TemporaryFile() as file:
        np.savez(file, **{layer: torch.cat(own).numpy() for layer, own in kept.items()})


def shuffle_tiles(maps, grid):
    count, channels, side, _ = maps.shape
    tile = side // grid
    inner = maps[..., : tile * grid, : tile * grid]
    tiles = inner.reshape(count, channels, grid, tile, grid, tile).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    tiles = tiles[torch.arange(count)[:, None], torch.rand(count, grid**2).argsort(1)]
    moved = maps.clone()
    moved[..., : tile * grid, : tile * grid] = (
        tiles.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).reshape(inner.shape)
    )
    return moved


def mirror_tiles(images, grid):
    tile, mirrored = images.shape[-1] // grid, images.clone()
    for row, column in np.argwhere(np.indices((grid, grid)).sum(0) % 2) * tile:
        part = (..., slice(row, row + tile), slice(column, column + tile))
        mirrored[part] = images[part].flip(3)
    return mirrored


def reliance(images, name, layers):
    """The whole network runs again for each layer, grid and control. A ViT's blocks get other position codes."""
    (model, loader), codes, similar = opened(images, name), {}, []

    def embed(batch, layer=None, change=None):
        with (
            model.get_submodule(layer).register_forward_hook(lambda *call: change(call[2])) if layer else nullcontext()
        ):
            return model.forward_head(model.forward_features(batch), pre_logits=True)

    def move_codes(layer, grid, channels, tokens):
        maps = codes[layer].T.reshape(1, -1, 14, 14).expand(len(tokens), -1, -1, -1)
        moves = (shuffle_tiles(maps, grid) - maps)[:, channels].flatten(2).mT
        return torch.cat([tokens[:, :-196], tokens[:, -196:] + moves], 1)

    if hasattr(model, "pos_embed"):
        hooks = [
            model.get_submodule(layer).register_forward_hook(
                lambda *call, layer=layer: codes.update({layer: call[2][:, -196:].median(0).values})
            )
            for layer in layers
        ]
        model(torch.rand(15, 3, 16, 16, device=DEVICE).repeat(1, 1, 14, 14))
        for hook in hooks:
            hook.remove()
    for batch, _ in loader:
        intact = embed(batch := batch.to(DEVICE))
        for grid in (2, 7, 14):
            changed = [embed(shuffle_tiles(batch, grid)), embed(mirror_tiles(batch, grid))]
            for layer in layers:
                if codes:
                    orders = (slice(None), torch.randperm(model.embed_dim))
                    changed += [embed(batch, layer, partial(move_codes, layer, grid, order)) for order in orders]
                elif grid <= SIDES[layer]:
                    changed.append(embed(batch, layer, partial(shuffle_tiles, grid=grid)))
            similar += [torch.cosine_similarity(embedding, intact) for embedding in changed]
    print(torch.cat(similar).mean())


if __name__ == "__main__":
    with torch.no_grad():
        globals()[sys.argv[1]](*sys.argv[2:4], sys.argv[4].split(","))
