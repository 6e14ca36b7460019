"""What every function that takes a workspace has in common."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_args

from cache_tool.errors import InputError, one_of

P = ParamSpec("P")
R = TypeVar("R")
_SINGLE = (str, Path, int, float, bool, type(None))
_IMAGES = ("images", "image", "on", "examples", "stimuli")  # These may be arrays of pixels.
_MOST_COMMAS = 20  # In one path.


def flag(keyword: str) -> str:
    """The flag that stands for a keyword."""
    return "--" + keyword.rstrip("_").replace("_", "-")


def refuse_options(options: Mapping[str, Any], reason: str, names: Iterable[str] | None = None) -> None:
    """Refuse any option that is given and cannot apply, with the message "--flag {reason}.".

    ``names`` are those that cannot, by default all of ``options``. None, False and an empty list are not given.
    """
    for name in options if names is None else names:
        if not any(options.get(name) is unset for unset in (None, False)) and options[name] not in ([], ()):
            raise InputError(f"{flag(name)} {reason}.")


def is_positional(parameter: inspect.Parameter) -> bool:
    """Whether the command line takes a parameter as an argument, with no flag."""
    return parameter.name in ("name", "path", "images", "image") and parameter.kind != parameter.KEYWORD_ONLY


def is_list(parameter: inspect.Parameter) -> bool:
    """Whether a parameter takes several values. Its annotation, which may be text, then has a ``Sequence``."""
    return "Sequence[" in str(parameter.annotation)


def _names_a_path(text: str) -> bool:
    name, _, value = text.partition("=")
    paths = [text] if "," in name else [text, value]
    return any(os.path.exists(os.path.expanduser(path.removeprefix("hf:"))) for path in paths)


def split_commas(text: str) -> list[str]:
    """The values in comma-separated text. A path that exists stays whole, also after ``hf:`` or ``NAME=``."""
    pieces, values = text.split(","), []
    while pieces:
        runs = [",".join(pieces[:count]) for count in range(min(len(pieces), _MOST_COMMAS + 1), 0, -1)]
        forms = (form for run in runs for form in (run, run.strip()))
        path = next((form for form in forms if _names_a_path(form)), "")
        values.append(path or pieces[0].strip())
        del pieces[: path.count(",") + 1]
    return values


def listed(value: Any) -> list[Any]:
    """One value, several values or comma-separated text, as a list."""
    values = [] if value is None else value if isinstance(value, list | tuple | range) else [value]
    return [part for item in values for part in (split_commas(item) if isinstance(item, str) else [item])]


def plain(value: Any) -> Any:
    """numpy's and pandas' numbers and arrays as Python's, so that a key does not depend on which was given."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if not type(value).__module__.startswith(("numpy", "pandas")) or not hasattr(value, "tolist"):
        return value
    if value.dtype.kind == "f" and value.dtype.itemsize < 8:  # float32(0.01) means 0.01.
        value = value.astype(str).astype(float)
    return value.tolist()


def _argument(parameter: inspect.Parameter, value: Any) -> Any:
    """A value as its function gets it: plain, and for a list option split at the commas."""
    value = value if parameter.name in _IMAGES else plain(value)
    several = isinstance(value, list | tuple)
    kinds = get_args(parameter.annotation) or [parameter.annotation]
    if several and parameter.kind == parameter.KEYWORD_ONLY and all(kind in _SINGLE for kind in kinds):
        raise InputError(f"{flag(parameter.name)} takes one value, not a list.")
    items = value if several else [value]
    if not is_list(parameter) or not any(isinstance(item, str) and "," in item for item in items):
        return value
    parts = [part for item in items for part in (split_commas(item) if isinstance(item, str) else [item])]
    return parts if several or len(parts) > 1 else parts[0]


def described_arguments(function: Callable[..., Any]) -> dict[str, str]:
    """What a docstring says under ``Args``."""
    block = (inspect.getdoc(function) or "").partition("\nArgs:\n")[2].partition("\n\n")[0]
    return {name: " ".join(text.split()) for name, text in re.findall(r"^    (\w+):(.*(?:\n {8}.*)*)", block, re.M)}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Take numpy's values and commas, and spell out ``**options: Unpack[...]`` in the signature and the docstring."""
    signature, text = inspect.signature(function), inspect.getdoc(function) or ""
    parameters = list(signature.parameters.values())
    if parameters[-1].kind == inspect.Parameter.VAR_KEYWORD:
        (options,) = get_args(parameters.pop().annotation)
        for name, annotated in options.__annotations__.items():
            hint, about = get_args(annotated)
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint))
            text = text.replace("\n\nReturns:", f"\n    {name}: {about}\n\nReturns:")
    if parameters[0].name == "workspace":
        text = text.replace("Args:", "Args:\n    workspace: Where the datasets' settings and the results are.")
    by_name = {parameter.name: parameter for parameter in parameters}
    names = list(by_name)

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> R:
        for name in named:
            one_of("The option", name, names)
        if given and names[0] == "workspace" and isinstance(given[0], str | os.PathLike):
            raise InputError(f"{function.__name__} takes a Workspace first: cache_tool.Workspace({str(given[0])!r}).")
        given = (*map(_argument, parameters, given), *given[len(parameters) :])
        named = {name: _argument(by_name[name], value) for name, value in named.items()}
        folder = os.getcwd()
        searched = folder in sys.path
        try:
            return function(*given, **named)
        finally:
            if not searched and folder in sys.path:  # A backbone's module was looked for there.
                sys.path.remove(folder)

    call.__signature__, call.__doc__ = signature.replace(parameters=parameters), text  # type: ignore[attr-defined]
    return call
