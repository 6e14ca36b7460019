"""The types that manifests store. Each registers itself where it is defined."""

from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from cache_tool.errors import CachetoolError

PACKAGES = ("cache_tool", "followup", "analysis")
T = TypeVar("T", bound=type)
_types: dict[str, Any] = {}


def stored(kind: T) -> T:
    """Let manifests name this dataclass. Its name and those of its fields are part of the stored format."""
    if _types.setdefault(kind.__name__, kind).__module__ != kind.__module__:
        raise TypeError(f"{_types[kind.__name__].__module__} already has a stored type called {kind.__name__}.")
    return kind


@cache
def _import_steps() -> None:
    """Every module called ``steps``. A manifest can make nothing else be imported."""
    for spec in filter(None, map(find_spec, PACKAGES)):
        root = Path(spec.origin or "").parent
        for file in sorted(root.rglob("steps.py")):
            import_module(".".join([spec.name, *file.relative_to(root).with_suffix("").parts]))


def step_types() -> list[Any]:
    """Every type of step, parents first."""
    _import_steps()
    return sorted((kind for kind in _types.values() if hasattr(kind, "stage")), key=lambda kind: kind.stage)


def kinds() -> list[str]:
    """The workspace's folders of artifacts, parents first."""
    return list(dict.fromkeys(step.kind for step in step_types()))


def to_record(value: Any) -> Any:
    """A step as JSON. Fields that take no part in comparisons are live objects, and are left out."""
    if is_dataclass(value):
        values = {f.name: to_record(getattr(value, f.name)) for f in fields(value) if f.compare}
        return {"type": type(value).__name__, **values}
    return [to_record(item) for item in value] if isinstance(value, tuple | list) else value


def from_record(record: Any) -> Any:
    if not isinstance(record, dict):
        return tuple(from_record(item) for item in record) if isinstance(record, list) else record
    values = {name: from_record(value) for name, value in record.items()}
    if (name := values.pop("type")) not in _types:
        _import_steps()
    if name not in _types or set(values) - {field.name for field in fields(_types[name])}:
        raise CachetoolError(f"An artifact is of a type {name!r} that this cachetool does not have. Upgrade it.")
    return _types[name](**values)
