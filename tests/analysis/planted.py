"""A picture with one patch of stripes, and a network that looks for it."""

import numpy as np
import torch
from PIL import Image
from torch import nn


def plant_stripes(path):
    """Faint noise, with stripes whose middle is at x 44 and y 20 of the 56 px crop."""
    pixels = np.random.default_rng(0).integers(120, 136, (64, 64, 3), np.uint8)
    pixels[18:30, 42:54] = 255 * (np.arange(12) % 2)[:, None, None]
    Image.fromarray(pixels).save(path)
    return path


def stripe_detector(pool):
    """Class 1 is horizontal stripes."""
    kernel = nn.Conv2d(3, 1, 4, 2, 1)
    kernel.weight.data[:], kernel.bias.data[:] = torch.tensor([1.0, -1, 1, -1])[:, None] / 24, -0.6
    classifier = nn.Linear(1, 2)
    classifier.weight.data[:], classifier.bias.data[:] = torch.tensor([[0.0], [200]]), torch.tensor([0.5, 0])
    return nn.Sequential(kernel, nn.ReLU(), pool, nn.Flatten(), classifier)
