"""Your own module as the follow-up: does attention use where features are?

Usage: python examples/own_followup.py DATASET   (after `cachetool demo`, try `demo`)
"""

import sys

import torch
from torch import nn

import cache_tool
import followup


class Attention(nn.Module):
    """One transformer layer over every position of the map, each told its coordinates."""

    def __init__(self, channels, classes, width=64):
        super().__init__()
        self.embed, self.place = nn.Linear(channels, width), nn.Linear(2, width)
        self.layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.classify = nn.Linear(width, classes)

    def forward(self, maps):
        grid = torch.cartesian_prod(*(torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:]))
        tokens = self.embed(maps.flatten(2).transpose(1, 2)) + self.place(grid)
        return self.classify(self.layer(tokens).mean(1))


if __name__ == "__main__":
    # Edit Attention and run this again: the base and its cache are reused, and the follow-up is not.
    result = followup.ablate(
        cache_tool.Workspace(),
        sys.argv[1],
        erf=11,
        network=Attention,
        conditions="base,spatial,test-global",
        curve=False,
    )
    for row in result.rows:
        print(f"{row['condition']:<12}{row['accuracy']:.1%}")
