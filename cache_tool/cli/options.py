"""A command from a Python function. Its options, their defaults and their help are the function's own."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option, Typer

from cache_tool.artifacts.runner import ComputeOptions
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cli.terminal import print_json
from cache_tool.data.config import DataOptions
from cache_tool.errors import KEYWORDS
from cache_tool.experiments.options import NetworkOptions, Options, SweepOptions
from cache_tool.public import described_arguments

_ARGUMENTS = ("name", "path", "images", "image")  # Unless they are keyword-only.
_REPEATABLE = ("erf", "backbone", "layer", "reference")
_FLAGS = {keyword: f"--{flag}" for flag, keyword in KEYWORDS.items()}
_FLAGS["drop_caches"] = "--drop-caches/--keep-caches"
_SHORT = {"yes": ["-y"]}
_PANELS = {
    "Hardware": ComputeOptions,
    "Networks": Options,
    "Trained bases": NetworkOptions,
    "Follow-ups": SweepOptions,
    "Recipe": DataOptions,
}
_SHARED: dict[str, tuple[Any, Any]] = {
    "workspace": (
        Annotated[Path | None, Option(help="Default: $CACHETOOL_WORKSPACE, or ./cachetool-workspace.")],
        None,
    ),
    "json": (Annotated[bool, Option("--json", help="Prints one JSON object.")], False),
}


def _descriptions(options: type) -> list[str]:
    return [hint.__metadata__[0] for hint in options.__annotations__.values()]


def _parameter(given: inspect.Parameter, about: str) -> inspect.Parameter:
    name, default = given.name, given.default
    kinds = get_args(given.annotation) or (given.annotation,)
    kind: Any = next((kind for kind in (str, float, int, bool) if kind in kinds), str)
    if name in _REPEATABLE and given.kind == given.KEYWORD_ONLY:
        kind, default = list[str], default if default is given.empty else None
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    flag += f"/--no-{flag[2:]}" if kind is bool and default is not False and "/" not in flag else ""
    panel = next((title for title, options in _PANELS.items() if about in _descriptions(options)), None)
    shown: dict[str, Any] = {"help": about, "rich_help_panel": panel, "metavar": "<str>" if kind == list[str] else None}
    positional = name in _ARGUMENTS and given.kind != given.KEYWORD_ONLY
    how = Argument(help=about) if positional else Option(flag, *_SHORT.get(name, ()), **shown)
    default = ",".join(map(str, default)) if isinstance(default, tuple) else default
    return given.replace(kind=given.KEYWORD_ONLY, annotation=Annotated[kind, how], default=default)


def add_command(
    app: Typer, name: str, function: Callable[..., Any], show: Callable[[Any], None],
    omit: Sequence[str] = (), **fixed: Any,
) -> None:  # fmt: skip
    """The result is printed by ``show``, or as JSON. ``omit`` and ``fixed`` are keywords that get no option."""

    def run(workspace: Path | None, json: bool, **values: Any) -> None:
        place = Workspace(workspace)
        result = function(place, **{key: value for key, value in values.items() if value is not None}, **fixed)
        if isinstance(result, list | Path):
            result = {"path": str(place.path), "rows": result} if isinstance(result, list) else {"path": str(result)}
        (print_json if json else show)(result)
        if isinstance(result, dict) and result.get("ok") is False:
            raise SystemExit(1)

    about = described_arguments(function)
    own = [p for p in inspect.signature(function).parameters.values() if p.name not in ("workspace", *omit, *fixed)]
    parameters = [_parameter(parameter, about[parameter.name]) for parameter in own] + [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=hint, default=default)
        for key, (hint, default) in _SHARED.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=(inspect.getdoc(function) or "").partition("\n\nArgs:")[0].replace("``", "`"))(run)
