"""Vision models of the transformers library, with their own processors. No code of a repository is ever run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from cache_tool.artifacts.artifact import Artifact, Summary
from cache_tool.errors import CachetoolError, InputError
from cache_tool.networks.weights import seeded
from cache_tool.recipe import Preprocessing
from cache_tool.system.files import WEIGHTS

CONFIG = "config.json"
_SETTINGS = {"trust_remote_code": False}


@contextmanager
def _library() -> Iterator[Any]:
    """transformers, without the bars and reports that it prints as it loads."""
    try:
        import transformers
    except ModuleNotFoundError:
        raise CachetoolError('hf: needs transformers. In the checkout, run `pip install ".[transformers]"`.') from None
    logs = transformers.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


class Tower(nn.Module):
    """A model's image side. Its layers have their names in ``AutoModel``, with any classifier beside them."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        for name in [name for name, _ in whole.named_children() if name.startswith("text_")]:
            delattr(whole, name)
        for owner in dict.fromkeys([whole.base_model, whole]):
            for name, child in owner.named_children():
                if child is not whole.base_model:
                    self.add_module(name, child)
            for name, parameter in owner.named_parameters(recurse=False):
                self.register_parameter(name, parameter)
        self.whole = [whole.eval()]  # In a list, so that its layers are not registered twice.
        classifies = "ForImageClassification" in type(whole).__name__
        self.num_classes = whole.config.num_labels if classifies else 0
        self.class_names = [whole.config.id2label[label] for label in range(self.num_classes)]

    def forward(self, images: Tensor) -> Tensor:
        (whole,) = self.whole
        output = getattr(whole, "get_image_features", whole)(pixel_values=images)
        return output if isinstance(output, Tensor) else output[0]


def _preprocessing(name: str, processor: Any) -> Summary:
    found = processor.to_dict()
    size, crop = found.get("size") or {}, (found.get("do_center_crop") and found.get("crop_size")) or {}
    sides = {size.get("height"), size.get("width")} - {None}
    resize = sides.pop() if len(sides) == 1 else size.get("shortest_edge")
    side, squash = crop.get("height", resize), "height" in size
    if found.get("crop_pct") and resize and not squash:  # ConvNeXt's processor, which ResNets use too.
        side, resize, squash = resize, int(resize / found["crop_pct"]) if resize < 384 else resize, resize >= 384
    scale = 255 * found.get("rescale_factor", 1) if found.get("do_rescale") else 255
    mean, std = (found["image_mean"], found["image_std"]) if found.get("do_normalize") else ((0,) * 3, (1,) * 3)
    interpolation = Image.Resampling(found.get("resample", 2)).name.lower()
    steps = Preprocessing(resize or 0, side or 0, interpolation, False, squash, transformers=True)
    settings = {"mean": [value / scale for value in mean], "std": [value / scale for value in std]}
    if not resize or not _agrees(processor, steps, **settings):
        raise InputError(
            f"The processor of hf:{name} does more than resize, crop and normalise, so cachetool cannot repeat it. "
            "Give the model as a module of your own, with --mean, --std and --size."
        )
    return settings | {"preprocessing": asdict(steps)}


def _agrees(processor: Any, steps: Preprocessing, mean: list[float], std: list[float]) -> bool:
    """Whether the processor makes of a colourful, oblong picture what these settings do."""
    from cache_tool.images.transform import Transform

    coarse = torch.randint(256, (12, 16, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    picture = Image.fromarray(coarse.numpy()).resize((401, 300), Image.Resampling.BILINEAR)
    theirs = processor(images=picture, return_tensors="pt")["pixel_values"][0]
    theirs = theirs * torch.tensor(std)[:, None, None] + torch.tensor(mean)[:, None, None]
    ours = Transform(steps)(picture)
    return ours.shape == theirs.shape and bool((ours - theirs).abs().mean() < 0.004)


def store(name: str, folder: Path) -> Summary:
    with _library() as library, seeded():
        described, _ = library.PretrainedConfig.get_config_dict(name)
        if described.get("auto_map") and described.get("model_type") not in library.CONFIG_MAPPING:
            raise InputError(f"hf:{name} needs code from its repository, and cachetool runs none.")
        classifies = any("ForImageClassification" in kind for kind in described.get("architectures") or ())
        loader = library.AutoModelForImageClassification if classifies else library.AutoModel
        settings = _preprocessing(name, library.AutoImageProcessor.from_pretrained(name, **_SETTINGS))
        whole, report = loader.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **_SETTINGS)
        whole.save_pretrained(folder, max_shard_size="1000GB")  # In that form, later versions of it can read them.
    (folder / "model.safetensors").rename(folder / WEIGHTS)
    parts = (key.removeprefix(f"{whole.base_model_prefix}.").rpartition(".")[0] for key in report["missing_keys"])
    return settings | {"unloaded": sorted({"pooler." if part.startswith("pooler") else f"{part}." for part in parts})}


def load(artifact: Artifact) -> nn.Module:
    described = json.loads(artifact.file(CONFIG).read_bytes())
    with _library() as library:
        kind = getattr(library, described["architectures"][0])
        config, state = kind.config_class.from_dict(described), load_file(artifact.file(WEIGHTS))
        return Tower(kind.from_pretrained(None, config=config, state_dict=state, dtype=torch.float32))
