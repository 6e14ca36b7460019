"""Small datasets, and ways to run the installed command."""

import csv
import json
import subprocess
import sys
from collections import OrderedDict
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

COMMAND = str(Path(sys.executable).with_name("cachetool"))
ROOT = Path(__file__).parent.parent
TINY = {"preset": "small", "size": 32, "resize": 36, "width": 0.125, "epochs": 6, "batch": 16, "views": 2}


def picture(path, seed=0, size=(20, 20), **options):
    """A file of noise that no other seed gives."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def tree(root, paths):
    for seed, path in enumerate(paths):
        picture(Path(root) / path, seed)
    return Path(root)


def stripes(root, names=("across", "down", "plain"), count=25, side=36):
    """Classes that a tiny network learns at once, in images that all differ."""
    rng = np.random.default_rng(1)
    y, x = np.mgrid[:side, :side]
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for number in range(count):
            wave = np.sin((y, x, 0 * x, x + y)[label % 4] * rng.uniform(0.8, 1.2) + rng.uniform(0, 6))
            pixels = 128 + 70 * wave[..., None] + rng.normal(0, 12, (side, side, 3)) + rng.normal(0, 15, 3)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{number:02}.png")
    return root


def placed(root, names="abcd"):
    """A table of four classes. The first two differ only in where something is, and are tested on enough images."""
    stripes(root, "abcd", 60)
    for name, half in (("a", slice(18)), ("b", slice(18, 36))):
        for file, plain in zip(sorted((root / name).iterdir()), sorted((root / "c").iterdir()), strict=True):
            pixels = np.array(Image.open(plain))
            pixels[half, :, 0] = 255
            Image.fromarray(pixels).save(file)
    rows = [
        (file.relative_to(root), names["abcd".index(file.parent.name)], "train" if int(file.stem) < 20 else "test")
        for file in root.glob("*/*")
    ]
    with (root / "table.csv").open("w") as table:
        csv.writer(table).writerows([("path", "label", "split"), *rows])
    return root / "table.csv"


def photos(root, paths):
    """Smooth pictures of odd sizes, on which every way of resizing and cropping shows."""
    for seed, path in enumerate(paths):
        Image.open(picture(root / path, seed, (9, 7))).resize((181 + 30 * seed, 200), 3).save(root / path)
    return root


def small_cnn(classes=3):
    torch.manual_seed(0)
    early = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    late = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(inplace=True))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes))
    return nn.Sequential(OrderedDict(early=early, late=late, head=head)).eval()


def text_model(folder, family, words):
    """Save a tiny random CLIP or Siglip that knows some words. It takes 32 px, less 0.5 and divided by 0.5."""
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: n for n, word in enumerate(["pad", "a", "photo", "of", "end", *words])}
    splitter = Tokenizer(models.WordLevel(vocabulary, "pad"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    splitter.post_processor = processors.TemplateProcessing("$A end", special_tokens=[("end", 4)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="pad", model_max_length=8)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tokens = {"vocab_size": len(vocabulary), "bos_token_id": 1, "eos_token_id": 4, "pad_token_id": 0}
    config = getattr(hf, f"{family}Config")(
        text_config=sizes | tokens | {"max_position_embeddings": 8},
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    model = getattr(hf, f"{family}Model")(config).eval().requires_grad_(False)
    model.logit_scale.fill_(3)
    for part in (model, tokenizer, hf.ViTImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(folder)

    def logits(images, prompts):
        """transformers' own, for images in [0, 1]."""
        text = tokenizer(prompts, padding="max_length" if family == "Siglip" else True, return_tensors="pt")
        return model(**text, pixel_values=2 * images - 1).logits_per_image

    return f"hf:{folder}", logits


@torch.no_grad()
def hooked(model, layers, images, run=None):
    """Each layer's output, by a plain forward hook."""
    kept = {}
    with ExitStack() as hooks:
        for name in layers:

            def keep(layer, given, made, name=name):
                while not isinstance(made, torch.Tensor):
                    made = made[0]
                kept[name] = made.clone()

            hooks.enter_context(model.get_submodule(name).register_forward_hook(keep))
        (run or model)(images)
    return kept


def centre_crops(root, paths, size=32):
    """Images that need no resizing, read without the product."""
    pixels = np.stack([np.asarray(Image.open(root / path).convert("RGB")) for path in paths])
    margin = (pixels.shape[1] - size) // 2
    return torch.from_numpy(pixels[:, margin : margin + size, margin : margin + size]).permute(0, 3, 1, 2) / 255


def relative_error(values, truth):
    values, truth = (np.asarray(array, np.float64).reshape(len(array), -1) for array in (values, truth))
    return (np.linalg.norm(values - truth, axis=1) / np.linalg.norm(truth, axis=1)).max()


def words(workspace, *arguments):
    return [COMMAND, *map(str, arguments), "--workspace", str(getattr(workspace, "path", workspace))]


def run(workspace, *arguments, **options):
    return subprocess.run(words(workspace, *arguments), capture_output=True, text=True, timeout=400, **options)


def run_json(workspace, *arguments, **options):
    done = run(workspace, *arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def flip_bit(path, at=0.3):
    content = bytearray(path.read_bytes())
    content[int(at * len(content))] ^= 4
    path.write_bytes(content)


class _Uninstallable:
    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        pytest.skip("h5py and rsatoolbox have no wheels for this Python")


# The tests that use these are skipped only on a Python for which the project does not install them.
h5py, rsatoolbox = (
    import_module(name) if sys.version_info < (3, 15) or find_spec(name) else _Uninstallable()
    for name in ("h5py", "rsatoolbox")
)
