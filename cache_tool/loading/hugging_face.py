"""Vision models of the transformers library. No code of a repository is ever run."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cache_tool.errors import CachetoolError, InputError, blaming, some_of
from cache_tool.loading.declarations import transformers_declared
from cache_tool.loading.origin import ADAPTER, OPTIONAL_PARTS, Origin, Settings, refuse_adapter
from cache_tool.loading.processors import processor_settings, stated_settings
from cache_tool.loading.tower import Tower, has_text, text_weights
from cache_tool.networks.freezing import probe
from cache_tool.networks.normalised import Declared, Normalised
from cache_tool.networks.weights import seeded
from cache_tool.system.files import WEIGHTS

_TOKENIZER = "tokenizer"  # Its folder, beside the stored weights.


@contextmanager
def quiet_transformers() -> Iterator[Any]:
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
        with seeded():
            yield transformers
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def find_commit(origin: Origin) -> str:
    """The commit that a name on the hub stands for now."""
    name, revision = origin.repository
    with quiet_transformers() as library:
        for file in ("config.json", ADAPTER):
            try:
                path = library.utils.cached_file(
                    name, file, revision=revision, _raise_exceptions_for_missing_entries=False
                )
            except Exception as error:  # Each HTTP client has its own kinds.
                raise CachetoolError(
                    f"hf:{origin.name} could not be had: {error}\nWithout a network, give hf:FOLDER."
                ) from error
            if path:
                return Path(path).parent.name
    raise InputError(f"hf:{origin.name} has no config.json, so it is no model of transformers.")


def _where(origin: Origin) -> dict[str, Any]:
    name, revision = origin.repository
    return {"pretrained_model_name_or_path": name, "revision": revision, "trust_remote_code": False}


def _loader(library: Any, origin: Origin) -> Any:
    """The class that has the head that the weights were saved with."""
    name, revision = origin.repository
    if library.utils.find_adapter_config_file(name, revision=revision):
        refuse_adapter(f"hf:{origin.name}")
    described, _ = library.PretrainedConfig.get_config_dict(name, revision=revision)
    if described.get("auto_map") and described.get("model_type") not in library.CONFIG_MAPPING:
        raise InputError(f"hf:{origin.name} needs code from its repository, and cachetool runs none.")
    saved_as = (described.get("architectures") or [""])[0]
    if "ForImageClassification" in saved_as or ("pretrained_cfg" in described and described.get("num_classes")):
        return library.AutoModelForImageClassification
    backbone_only = described.get("model_type") not in library.models.auto.modeling_auto.MODEL_MAPPING_NAMES
    as_saved = re.search("Vision.*Model", saved_as) or (backbone_only and saved_as.endswith("Backbone"))
    return getattr(library, saved_as, library.AutoModel) if as_saved else library.AutoModel


@torch.no_grad()
def _unloaded(origin: Origin, whole: Any, missing: Sequence[str], settings: Settings) -> list[str]:
    """The parts that the library filled at random. If the image's features depend on one, the model is refused."""
    tensors = {name: value for name, value in whole.state_dict().items() if name in missing}
    tensors = {name.removeprefix(f"{whole.base_model_prefix}."): value for name, value in tensors.items()}
    parts = {found[0] if found[0].endswith(".") else name for name in tensors if (found := OPTIONAL_PARTS.match(name))}
    needed = {name: value for name, value in tensors.items() if not OPTIONAL_PARTS.match(name)}
    needed = {name: value for name, value in needed.items() if value.is_floating_point()}
    if needed:
        kept, size = [value.clone() for value in needed.values()], settings["preprocessing"]["size"]
        for value in needed.values():
            value.fill_(torch.nan)
        network = Normalised(Tower(whole, tuple(parts)), colours=settings["colours"])
        if network(probe((1, 3, size, size))).isnan().any():
            raise InputError(
                f"The weights of hf:{origin.name} lack {some_of(sorted(needed))}, which transformers would fill at "
                "random. If they were saved from a wrapper, call save_pretrained on the model inside it."
            )
        for value, before in zip(needed.values(), kept, strict=True):
            value.copy_(before)
    return sorted(parts | {name.rpartition(".")[0] + "." for name in needed if name.endswith((".weight", ".bias"))})


def _input_settings(library: Any, origin: Origin) -> Settings:
    """Those of its processor. A user who states the whole input needs none."""
    config = library.AutoConfig.from_pretrained(**_where(origin))
    channels = getattr(getattr(config, "vision_config", config), "num_channels", 3)
    try:
        with blaming(f"The image processor of hf:{origin.name} cannot be used"):
            return processor_settings(library.AutoImageProcessor.from_pretrained(**_where(origin)), channels)
    except InputError as error:
        if origin.pixels.mean and origin.pixels.size:
            return stated_settings(origin.pixels.size, channels)
        raise InputError(f"{error}\nState the input of hf:{origin.name} with --mean, --std and --size.") from error


def fetch(origin: Origin) -> tuple[nn.Module, Settings]:
    """The whole model, and the settings of its input."""
    origin.require_unchanged()
    with quiet_transformers() as library:
        origin = origin if origin.in_folder or origin.commit else replace(origin, commit=find_commit(origin))
        loader, settings = _loader(library, origin), _input_settings(library, origin)
        whole, report = loader.from_pretrained(**_where(origin), dtype=torch.float32, output_loading_info=True)
        unloaded = _unloaded(origin, whole, report["missing_keys"], settings)
    return whole, settings | {"unloaded": unloaded, "commit": origin.commit}


def _tokenizer(origin: Origin, stored: Path | None) -> Any:
    with quiet_transformers() as library, blaming(f"The tokenizer of hf:{origin.name} could not be had"):
        if stored and (stored / _TOKENIZER).is_dir():
            return library.AutoTokenizer.from_pretrained(stored / _TOKENIZER)
        tokenizer = library.AutoTokenizer.from_pretrained(**_where(origin))
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # Without its files, the library makes an empty one.
        raise InputError(f"hf:{origin.name} has no tokenizer, so it cannot read text. Save one beside the model.")
    return tokenizer


def store(origin: Origin, whole: Any, folder: Path) -> None:
    with quiet_transformers():
        whole.save_pretrained(folder, max_shard_size="1000GB")  # In that form, later versions of it can read them.
    (folder / "model.safetensors").rename(folder / WEIGHTS)
    if has_text(whole):
        with suppress(InputError):  # Only text needs it, and that says why there is none.
            _tokenizer(origin, None).save_pretrained(folder / _TOKENIZER)


def restore(file: Callable[[str], Path]) -> nn.Module:
    described = json.loads(file("config.json").read_bytes())
    with quiet_transformers() as library:
        kind = getattr(library, described["architectures"][0])
        config, state = kind.config_class.from_dict(described), load_file(file(WEIGHTS))
        return kind.from_pretrained(None, config=config, state_dict=state, dtype=torch.float32)


class _TextEncoder:
    """Loads the text tower and the tokenizer for each call, so that a network does not carry them."""

    def __init__(self, origin: Origin, stored: Path | None) -> None:
        self.origin, self.stored = origin, stored

    def __call__(self, prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
        tokenizer = _tokenizer(self.origin, self.stored)
        whole = restore(self.stored.joinpath) if self.stored else fetch(self.origin)[0]
        with blaming(f"hf:{self.origin.name} cannot read the prompts"):
            return text_weights(whole, tokenizer, prompts)


def image_side(origin: Origin, whole: Any, unloaded: tuple[str, ...], stored: Path | None) -> tuple[Tower, Declared]:
    """The model without its text tower, and what it declares."""
    declared = transformers_declared(whole, unloaded)
    if has_text(whole) and not any(part.startswith(("text_", "logit_")) for part in unloaded):
        declared = replace(declared, encode_text=_TextEncoder(origin, stored))
    for name in [name for name, _ in whole.named_children() if name.startswith("text_")]:
        delattr(whole, name)
    return Tower(whole, unloaded), declared
