"""Running the image side and the text side of a transformers model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cache_tool.loading.declarations import classifies, has_class_token, has_trained_head

_PROMPTS_AT_ONCE = 64


def _all_patches(patches: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    order = torch.arange(patches.shape[1], device=patches.device).expand(len(patches), -1)
    return patches, torch.zeros_like(patches[..., 0]), order


def unmask(model: nn.Module) -> None:
    """Make a masked autoencoder keep its patches, in order. It would drop and shuffle them in eval mode too."""
    for layer in model.modules():
        if type(layer).__name__.endswith("MAEEmbeddings") and hasattr(layer, "random_masking"):
            vars(layer)["random_masking"] = _all_patches


class Tower(nn.Module):
    """Images to a classifier's logits, or else to the model's pooled (N, D) embedding.

    Its layers have their names in ``AutoModel``, with any classifier beside them.
    """

    def __init__(self, whole: Any, unloaded: tuple[str, ...] = ()) -> None:
        super().__init__()
        for owner in dict.fromkeys([whole.base_model, whole]):
            for name, child in owner.named_children():
                if child is not whole.base_model:
                    self.add_module(name, child)
            for name, parameter in owner.named_parameters(recurse=False):
                self.register_parameter(name, parameter)
        self.whole = [whole.eval()]  # In a list, so that its layers are not registered twice.
        self.has_pooler = "pooler." not in unloaded
        self.has_head = has_trained_head(whole, unloaded)
        self.class_token = has_class_token(whole)
        unmask(whole)

    def forward(self, images: Tensor) -> Tensor:
        (whole,) = self.whole
        if self.has_head:
            return whole(pixel_values=images)[0]  # Not every family calls them logits.
        if not classifies(whole):
            return self._pooled(getattr(whole, "get_image_features", whole)(pixel_values=images))
        trunk, outputs = getattr(whole, "vision_model", whole.base_model), []
        with trunk.register_forward_hook(lambda layer, given, made: outputs.append(made)):
            whole(pixel_values=images)  # A head for regression still runs, so that it can be read as a layer.
        return self._pooled(outputs[0])

    def _pooled(self, output: Any) -> Tensor:
        for name in ("image_embeds", "pooler_output") if self.has_pooler else ("image_embeds",):
            if (
                isinstance(pooled := getattr(output, name, None), Tensor)
                and pooled.shape[1:].numel() in pooled.shape[1:]
            ):
                return pooled.flatten(1)
        states = output if isinstance(output, Tensor) else getattr(output, "last_hidden_state", None)
        states = output[0] if states is None else states
        states = states[-1] if isinstance(states, tuple | list) else states
        if states.ndim == 4:  # The input is square, so the two equal dimensions are the spatial ones.
            return states.mean((2, 3) if states.shape[2] == states.shape[3] else (1, 2))
        return states if states.ndim == 2 else states[:, 0] if self.class_token else states.mean(1)


def has_text(whole: Any) -> bool:
    """Whether a model scores images against texts by the cosine of their embeddings."""
    scaled = hasattr(whole, "logit_scale") or hasattr(whole, "temperature")
    return scaled and hasattr(whole, "get_text_features") and hasattr(whole, "get_image_features")


@torch.no_grad()
def text_weights(whole: Any, tokenizer: Any, prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
    """The weights and biases that turn a unit image embedding into the model's ``logits_per_image``."""
    length = min(whole.config.text_config.max_position_embeddings, tokenizer.model_max_length)
    # SigLIP reads its last position, and was trained with every text padded to the full length.
    padding = "max_length" if "siglip" in whole.config.model_type else "longest"
    embeddings = []
    for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
        some = list(prompts[start : start + _PROMPTS_AT_ONCE])
        tokens = tokenizer(some, padding=padding, truncation=True, max_length=length, return_tensors="pt")
        output = whole.eval().get_text_features(**tokens)
        embeddings.append(output if isinstance(output, Tensor) else output.pooler_output)
    scale = whole.logit_scale.exp() if hasattr(whole, "logit_scale") else 1 / whole.temperature  # As in ALIGN.
    weights = scale * nn.functional.normalize(torch.cat(embeddings), dim=1)
    return weights, torch.zeros(len(prompts)) + getattr(whole, "logit_bias", 0)
