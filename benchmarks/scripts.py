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


if __name__ == "__main__":
    with torch.no_grad():
        globals()[sys.argv[1]](*sys.argv[2:4], sys.argv[4].split(","))
