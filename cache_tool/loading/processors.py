"""Measuring what a transformers image processor does, so that the same pixels can be made without it."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from cache_tool.errors import InputError
from cache_tool.loading.origin import Settings
from cache_tool.networks.normalised import Normalised
from cache_tool.recipe import Preprocessing

_TOLERANCE = 0.004  # One grey level, on average.


def _picture(width: int, height: int) -> Image.Image:
    coarse = torch.randint(256, (12, 16, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return Image.fromarray(coarse.numpy()).resize((width, height), Image.Resampling.BILINEAR)


def _candidates(processor: Any, side: int) -> Iterator[Preprocessing]:
    """The ways in which processors make a square of that side. What this one states comes first."""
    described = processor.to_dict()
    if timm := getattr(processor, "data_config", None):
        resize = int(side / timm["crop_pct"])
        yield Preprocessing(resize, side, timm["interpolation"], False, timm.get("crop_mode") == "squash")
    size = described.get("size") or {}
    stated = size.get("height") or size.get("shortest_edge") or side
    squash, resizes = "height" in size, [stated, side, int(stated * 256 / 224)]
    if crop := described.get("crop_pct"):  # ConvNeXt's processor, which ResNets use too, squashes from 384 px on.
        resizes.insert(int(stated >= 384), int(stated / crop))
    resample = described.get("resample")
    interpolation = Image.Resampling(2 if resample is None else resample).name.lower()
    for resize, squashed in product(dict.fromkeys(resizes), (squash, not squash)):
        if resize >= side:
            yield Preprocessing(resize, side, interpolation, False, squashed, transformers=True)


def processor_settings(processor: Any, channels: int = 3) -> Settings:
    """The mean, std, order of colours and preprocessing that give the processor's own pixels."""
    from cache_tool.images.transform import Transform

    def processed(picture: Image.Image) -> Tensor:
        picture = picture.convert("L") if channels == 1 else picture
        return processor(images=picture, return_tensors="pt")["pixel_values"][0].float()

    problem = InputError("Its processor does more than resize, crop and normalise, so cachetool cannot repeat it.")
    black, white, red = (processed(Image.new("RGB", (300, 300), colour)) for colour in ("black", "white", "red"))
    if black.ndim != 3 or len(black) not in (1, 3) or black.shape[1] != black.shape[2]:
        raise problem
    side = black.shape[1]
    black, white, red = (pixels[:, side // 2, side // 2].double() for pixels in (black, white, red))
    colours = "grey" if len(black) == 1 else "bgr" if red[2] > (black[2] + white[2]) / 2 else "rgb"
    mean, std = -black / (white - black), 1 / (white - black)
    if not (std > 0).all():
        raise problem
    # The numbers that it states are exact, where the measured ones are rounded.
    stated = {name: torch.tensor(processor.to_dict().get(f"image_{name}") or 0.0).double() for name in ("mean", "std")}
    if all(value.numel() == len(mean) for value in stated.values()):
        close = stated["mean"].allclose(mean, atol=1e-5) and stated["std"].allclose(std, atol=1e-5)
        mean, std = (stated["mean"].flatten(), stated["std"].flatten()) if close else (mean, std)
    order = slice(None, None, -1 if colours == "bgr" else 1)
    settings: Settings = {"mean": (mean + 0).tolist()[order], "std": std.tolist()[order], "colours": colours}
    normalise = Normalised(nn.Identity(), **settings)
    for picture in (_picture(401, 300), _picture(300, 300)):
        theirs, errors = processed(picture), dict[Preprocessing, float]()
        for steps in _candidates(processor, side) if theirs.shape[1:] == (side, side) else ():
            difference = (normalise(Transform(steps)(picture)[None])[0] - theirs) * std[:, None, None]
            errors[steps] = float(difference.abs().mean())
        if errors and errors[best := min(errors, key=errors.__getitem__)] < _TOLERANCE:
            square = picture.width == picture.height
            return settings | {"preprocessing": asdict(best), "needs_fit": square}
    raise problem


def stated_settings(size: int, channels: int) -> Settings:
    """In place of a processor, for a user who states the mean, std and size."""
    steps = Preprocessing(size, size, square_first=False)
    return {"preprocessing": asdict(steps), "colours": "grey" if channels == 1 else "rgb"}
