"""Your own network as the source of feature maps.

Usage: python examples/own_backbone.py DATASET   (after `cachetool demo`, try `demo`)

From this folder, the command line takes the same network as `--backbone own_backbone:make --layer early,late`.
"""

import sys
from collections import OrderedDict

from torch import nn

import cache_tool
import followup


def make():
    """Any module that takes RGB in [0, 1]. Load your trained weights here, or pass weights=FILE."""
    early = nn.Sequential(nn.Conv2d(3, 32, 7, 4, 3), nn.ReLU())
    late = nn.Sequential(nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU())
    return nn.Sequential(OrderedDict(early=early, late=late))


if __name__ == "__main__":
    result = followup.ablate(
        cache_tool.Workspace(), sys.argv[1], backbone=make, layer="early,late", conditions="base,spatial,test-global"
    )
    for row in result.rows:
        print(f"{row['source']:<24}{row['condition']:<12}{row['accuracy']:.1%}")
