"""Drawings: figures kept as a function's name and its plain arguments, so that they can be stored and drawn anew."""

import functools
import importlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cache_tool.results.canvas import Canvas

DRAWINGS = "drawings.npz"
P = ParamSpec("P")
_OUR_MODULE = re.compile(r"(cache_tool|followup|analysis)(\.[a-z]\w*)+")
_FUNCTIONS: dict[str, Callable[..., None]] = {}


@dataclass(frozen=True, eq=False)
class Drawing:
    """A figure that is not drawn yet. ``function`` is "module:name" of a function marked with ``@drawing``."""

    function: str
    arguments: dict[str, Any]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        from cache_tool.results.canvas import render

        module = self.function.partition(":")[0]
        if _OUR_MODULE.fullmatch(module):  # A stored name never imports anything else.
            importlib.import_module(module)
        return render(functools.partial(_FUNCTIONS[self.function], **self.arguments), ax)


def drawing(function: Callable[Concatenate["Canvas", P], None]) -> Callable[P, Drawing]:
    """Mark a function that draws plain data on a canvas. Called without the canvas, it then gives a ``Drawing``."""
    name = f"{function.__module__}:{function.__name__}"
    _FUNCTIONS[name] = function

    @functools.wraps(function)
    def deferred(*given: Any, **named: Any) -> Drawing:
        _, *arguments = inspect.signature(function).bind(None, *given, **named).arguments.items()
        return Drawing(name, dict(arguments))

    return deferred


def save_drawings(path: Path, drawings: Mapping[str, Drawing]) -> None:
    """One compressed file for all, which holds each array and each row once, however many drawings use it."""
    import numpy as np

    arrays: dict[str, Any] = {}
    array_names: dict[int, str] = {}
    dictionaries: dict[str, int] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = array_names.setdefault(id(value), f"array{len(array_names)}")
            arrays[name] = value
            return {"array": name}
        if isinstance(value, Mapping):
            pairs = json.dumps([[pack(key), pack(item)] for key, item in value.items()])
            return {"dictionary": dictionaries.setdefault(pairs, len(dictionaries))}
        if isinstance(value, tuple):
            return {"tuple": list(map(pack, value))}
        if isinstance(value, list):
            return list(map(pack, value))
        return value.item() if isinstance(value, np.generic) else value

    calls = json.dumps({stem: [shown.function, pack(shown.arguments)] for stem, shown in drawings.items()})
    text = "\n".join([*dictionaries, calls])
    np.savez_compressed(path, text=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_drawings(path: Path) -> dict[str, Drawing]:
    """What ``save_drawings`` wrote, by each exhibit's stem."""
    import numpy as np

    with np.load(path) as file:
        arrays = dict(file)
    *dictionaries, calls = map(json.loads, arrays["text"].tobytes().splitlines())

    def unpack(value: Any) -> Any:
        match value:
            case {"array": name}:
                return arrays[name]
            case {"dictionary": place}:
                return dict(unpack(dictionaries[place]))
            case {"tuple": items}:
                return tuple(unpack(items))
            case list():
                return list(map(unpack, value))
        return value

    return {stem: Drawing(function, unpack(arguments)) for stem, (function, arguments) in calls.items()}
