"""Limiting attention to a radius, after Doshi, Fel, Konkle and Alvarez (arXiv:2507.00493).

A patch attends to the patches within a Manhattan distance, and to class and register tokens, which attend to all.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cache_tool.models.anatomy import Layer

_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def radius_masks(layers: Sequence[Layer], radius: int, device: torch.device) -> dict[int, Tensor]:
    """For each number of tokens that a layer has, the (tokens, tokens) pairs that are too far apart."""
    masks = {}
    for tokens, tap in {
        layer.shape[0] if len(layer.shape) == 2 else layer.tap.side**2: layer.tap for layer in layers
    }.items():
        cells = torch.cartesian_prod(*[torch.arange(tap.side)] * 2).float()
        patches = torch.tensor(tap.order or range(tokens - tap.side**2, tokens))
        far = torch.zeros(tokens, tokens, dtype=torch.bool)
        far[patches[:, None], patches] = torch.cdist(cells, cells, p=1) > radius
        masks[tokens] = far.to(device)
    return masks


class LimitedAttention(TorchFunctionMode):
    """Masks every attention that runs while it is ``active``, and counts those that it can and cannot reach."""

    def __init__(self, masks: dict[int, Tensor], images: int) -> None:
        super().__init__()
        self._masks, self._images = masks, images
        self.active, self.reached, self.missed = True, 0, 0

    def _far(self, images: int, queries: int, keys: int) -> Tensor | None:
        """None for attention that is left alone: a pooling head's single query, or one whose tokens have no place."""
        if queries == 1 or keys == 1:
            return None
        far = self._masks.get(keys) if queries == keys and images == self._images else None
        self.reached, self.missed = self.reached + (far is not None), self.missed + (far is None)
        return far

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        name, named = getattr(function, "__name__", "") if self.active else "", dict(named or {})
        if name == "scaled_dot_product_attention":
            named, given = dict(zip(_SDPA_ARGUMENTS, given, strict=False)) | named, ()
            query, mask = named["query"], named.get("attn_mask")
            images = 0 if named.get("is_causal") else len(query)
            if (far := self._far(images, query.shape[-2], named["key"].shape[-2])) is not None:
                allows = mask is None or mask.dtype == torch.bool
                named["attn_mask"] = ~far & (True if mask is None else mask) if allows else mask.where(~far, -torch.inf)
        elif name == "multi_head_attention_forward":
            named, given = inspect.signature(function).bind(*given, **named).arguments, ()
            query, mask = named["query"], named.get("attn_mask")
            if (far := self._far(query.shape[1], len(query), len(named["key"]))) is not None:
                bars = mask is None or mask.dtype == torch.bool  # Here, unlike above, True bars a pair.
                named["attn_mask"] = far | (False if mask is None else mask) if bars else mask.where(~far, -torch.inf)
        elif name == "softmax" and given and given[0].ndim > 2:
            scores = given[0]  # With three axes, the first may hold the heads too.
            images = self._images if scores.ndim == 3 and len(scores) % self._images == 0 else len(scores)
            if (far := self._far(images, *scores.shape[-2:])) is not None:
                given = (scores.masked_fill(far, -torch.inf), *given[1:])
        return function(*given, **named)

    @contextmanager
    def inside(self, block: nn.Module, step: int) -> Iterator[None]:
        """Be active only during that run of a block."""
        self.active, runs = False, count(1)
        with ExitStack() as hooks:
            hooks.enter_context(block.register_forward_pre_hook(lambda *_: setattr(self, "active", next(runs) == step)))
            hooks.enter_context(block.register_forward_hook(lambda *_: setattr(self, "active", False)))
            yield
