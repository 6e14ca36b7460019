"""Whole scripts as a researcher writes them, with timm, ImageFolder, DataLoader and forward hooks.

Usage: python -m benchmarks.scripts TASK IMAGES MODEL LAYERS
"""

import os
import sys
import tempfile

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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


def reliance(images, name, layers):
    """The whole network runs again for each layer and grid."""
    (model, loader), agreeing = opened(images, name), []

    def scramble(output, grid):
        if output.ndim == 4:
            return shuffle_tiles(output, grid) if grid <= output.shape[-1] else output
        patches = output[:, -196:].mT.unflatten(2, (14, 14))
        return torch.cat([output[:, :-196], shuffle_tiles(patches, grid).flatten(2).mT], 1)

    for batch, _ in loader:
        intact = model(batch := batch.to(DEVICE)).argmax(1)
        for grid in (2, 7, 14):
            agreeing.append(model(shuffle_tiles(batch, grid)).argmax(1) == intact)
            for layer in layers:
                with model.get_submodule(layer).register_forward_hook(lambda *call, g=grid: scramble(call[2], g)):
                    agreeing.append(model(batch).argmax(1) == intact)
    print(torch.cat(agreeing).float().mean())


if __name__ == "__main__":
    with torch.no_grad():
        globals()[sys.argv[1]](*sys.argv[2:4], sys.argv[4].split(","))
