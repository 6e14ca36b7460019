"""What every function that takes a workspace has in common."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args

from cache_tool.errors import InputError, one_of

P = ParamSpec("P")
R = TypeVar("R")


def plain(value: Any) -> Any:
    """numpy's and pandas' numbers and arrays as Python's, so that a key does not depend on which was given."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if not type(value).__module__.startswith(("numpy", "pandas")) or not hasattr(value, "tolist"):
        return value
    if value.dtype.kind == "f" and value.dtype.itemsize < 8:  # float32(0.01) means 0.01.
        value = value.astype(str).astype(float)
    return value.tolist()


def described_arguments(function: Callable[..., Any]) -> dict[str, str]:
    """What a docstring says under ``Args``."""
    block = (inspect.getdoc(function) or "").partition("\nArgs:\n")[2].partition("\n\n")[0]
    return {name: " ".join(text.split()) for name, text in re.findall(r"^    (\w+):(.*(?:\n {8}.*)*)", block, re.M)}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Take numpy's values, and spell out ``**options: Unpack[...]`` in the signature and the docstring."""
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
    names = [parameter.name for parameter in parameters]

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> R:
        for name in named:
            one_of("The option", name, names)
        if given and names[0] == "workspace" and isinstance(given[0], str | os.PathLike):
            raise InputError(f"{function.__name__} takes a Workspace first: cache_tool.Workspace({str(given[0])!r}).")
        folder = os.getcwd()
        searched = folder in sys.path
        try:
            return function(*plain(given), **{name: plain(value) for name, value in named.items()})
        finally:
            if not searched and folder in sys.path:  # A backbone's module was looked for there.
                sys.path.remove(folder)

    call.__signature__, call.__doc__ = signature.replace(parameters=parameters), text  # type: ignore[attr-defined]
    return call
