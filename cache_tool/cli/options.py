"""A command from a Python function. Its options, their defaults and their help are the function's own."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option, Typer
from typer.core import TyperCommand, TyperGroup

from cache_tool.artifacts.runner import ComputeOptions
from cache_tool.artifacts.workspace import Workspace
from cache_tool.cli.terminal import print_json
from cache_tool.data.config import DataOptions
from cache_tool.errors import InputError, as_typed
from cache_tool.experiments.options import NetworkOptions, Options, SweepOptions, listed
from cache_tool.public import described_arguments, flag, is_list, is_positional

_SWITCHES = {"drop_caches": "--drop-caches/--keep-caches"}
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


def _without_types_of_switches(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Group(TyperGroup):
    """Commands under one name. Its help shows no type for a switch."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_of_switches(super().get_params(ctx))


class _Command(TyperCommand):
    """A command that refuses an option's second use, where the parser would keep only the last."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_of_switches(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, typed = self.make_parser(ctx).parse_args(list(args))
        for option in typed:
            if typed.count(option) > 1 and not option.multiple:
                raise InputError(f"{'/'.join(option.opts + option.secondary_opts)} is given twice. Give it once.")
        return super().parse_args(ctx, args)


def _descriptions(options: type) -> list[str]:
    return [hint.__metadata__[0] for hint in options.__annotations__.values()]


def _parameter(given: inspect.Parameter, about: str) -> inspect.Parameter:
    name, default = given.name, given.default
    kinds = get_args(given.annotation) or (given.annotation,)
    kind: Any = next((kind for kind in (str, float, int, bool) if kind in kinds), str)
    names = as_typed(flag(name)) + f"/--no-{flag(name)[2:]}" * (kind is bool and default is not False)
    panel = next((title for title, options in _PANELS.items() if about in _descriptions(options)), None)
    shown: dict[str, Any] = {"help": about, "rich_help_panel": panel}
    if is_list(given):
        kind = list[str]
        shown |= {} if is_positional(given) else {"metavar": "<list>"}
        if default not in (given.empty, None):  # The function applies it, so that typed values do not add to it.
            shown["show_default"], default = ",".join(map(str, listed(default))) or False, None
    flags = (_SWITCHES.get(name, names), *_SHORT.get(name, ()))
    how = Argument(**shown) if is_positional(given) else Option(*flags, **shown)
    return given.replace(kind=given.KEYWORD_ONLY, annotation=Annotated[kind, how], default=default)


def add_command(
    app: Typer, name: str, function: Callable[..., Any], show: Callable[[Any], None],
    job: str | None = None, omit: Sequence[str] = (), **fixed: Any,
) -> None:  # fmt: skip
    """Add the command that calls ``function`` and prints its result, with ``show`` or as JSON.

    The help lists it under ``job``. ``omit`` and ``fixed`` are keywords that get no option.
    """

    def run(workspace: Path | None, json: bool, **values: Any) -> None:
        place = Workspace(workspace)
        given = {key: value for key, value in values.items() if value not in (None, [])}
        given |= {key: value[0] for key, value in given.items() if isinstance(value, list) and len(value) == 1}
        result = function(place, **given, **fixed)
        if isinstance(result, list | Path):
            result = {"path": str(place.path), "rows": result} if isinstance(result, list) else {"path": str(result)}
        (print_json if json else show)(result)
        if isinstance(result, dict) and result.get("ok") is False:
            raise SystemExit(1)

    about = described_arguments(function)
    offered = [p for p in inspect.signature(function).parameters.values() if p.name not in ("workspace", *omit, *fixed)]
    parameters = [_parameter(parameter, about[parameter.name]) for parameter in offered] + [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=hint, default=default)
        for key, (hint, default) in _SHARED.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    summary = (inspect.getdoc(function) or "").partition("\n\nArgs:")[0].replace("``", "`")
    app.command(name, cls=_Command, help=summary, rich_help_panel=job)(run)
