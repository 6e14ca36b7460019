"""Checking the exchange of position codes on a ViT whose answer is known.

Usage: python examples/position_codes.py [STEPS]   (the default 2,500 take a minute or two)

The ViT learns the demo's images. Only its two middle blocks have attention, so it can use positions only there.
"""

import sys

import numpy as np
import timm
import torch
from torch import nn

import analysis
import cache_tool
from analysis.demo_images import ARRANGEMENTS, SIDE, TEXTURES, draw_image

CLASSES = [*TEXTURES, *ARRANGEMENTS]
MEAN, STD = 0.8, 0.25


class NoAttention(nn.Module):
    def forward(self, tokens, **options):
        return 0 * tokens


def drawn(count, seed):
    rng, labels = np.random.default_rng(seed), torch.arange(count) % len(CLASSES)
    images = np.stack([draw_image(CLASSES[label], rng) for label in labels])
    return torch.from_numpy(images).permute(0, 3, 1, 2), labels


def trained(steps):
    torch.manual_seed(0)
    sizes = {"img_size": SIDE, "patch_size": 12, "embed_dim": 48, "depth": 4, "num_heads": 3, "mlp_ratio": 2}
    vit = timm.models.VisionTransformer(**sizes, num_classes=len(CLASSES))
    vit.blocks[0].attn, vit.blocks[3].attn = NoAttention(), NoAttention()
    nn.init.normal_(vit.pos_embed, std=0.3)
    images, labels = drawn(3000, seed=1)
    optimiser = torch.optim.AdamW(vit.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(images), (32,))
        # Unshifted, a part's place within its patch would give its position away.
        shifted = [some.roll(torch.randint(-6, 7, (2,)).tolist(), (2, 3)) for some in images[rows].split(4)]
        optimiser.zero_grad()
        nn.functional.cross_entropy(vit((torch.cat(shifted) / 255 - MEAN) / STD), labels[rows]).backward()
        nn.utils.clip_grad_norm_(vit.parameters(), 1)
        optimiser.step()
        schedule.step()
    return vit


if __name__ == "__main__":
    vit = trained(int(sys.argv[1]) if sys.argv[1:] else 2500)
    model = cache_tool.open_model(vit, size=SIDE, mean=MEAN, std=STD, fit="squash", classes=CLASSES)
    images, labels = drawn(360, seed=0)
    examples = [(image, CLASSES[label]) for image, label in zip(images, labels, strict=True)]
    result = analysis.measure_reliance(model, examples, layer="pos_drop,blocks.0,blocks.1,blocks.2,blocks.3", grid=7)
    print(result.table[["layer", "change", "similarity", "control", "accuracy", "note"]].to_string(index=False))
    for row in result.summary["classes"]:
        print(f"{row['layer']:<10}{row['change']:<9}{row['class']:<26}{row['accuracy']:.0%}")
