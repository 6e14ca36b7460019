"""Write reference.md from the docstrings of the packages' exports. Run it after changing one."""

import inspect
import re
import textwrap
from pathlib import Path

import analysis
import cache_tool
import followup
from cache_tool.public import described_arguments

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Python reference

`docs/make_reference.py` writes this page from the docstrings, which `help` also shows. The examples assume the three
packages, `torch`, `numpy` as `np`, and a [`workspace`](python.md#in-a-workspace) with the dataset `animals`. A test
runs them, on three classes of 25 small images.
"""
MEMBERS = {
    "Artifact": ("open", "accuracy", "rows", "table", "notes", "summary", "plot"),
    "CachedSplit": ("view", "paths"),
    "Model": ("layers", "features", "predict", "classes"),
    "Result": ("rows", "table", "notes", "plot", "save"),
}


def exports():
    for package in (cache_tool, followup, analysis):
        for name in sorted(package.__all__, key=lambda name: (name[0].isupper(), name)):
            yield f"{package.__name__}.{name}", getattr(package, name)


def parameters(export):
    if inspect.isclass(export) and issubclass(export, Exception | list | dict):
        return []
    return [given.replace(annotation=given.empty) for given in inspect.signature(export).parameters.values()]


def member_line(export, name):
    """A method with its arguments, or a property, and its docstring."""
    member = getattr(export, name)
    arguments = (
        [parameter for parameter in parameters(member) if parameter.name != "self"] if callable(member) else None
    )
    call = "" if arguments is None else inspect.Signature(arguments)
    return f"- `.{name}{call}`: {' '.join(inspect.getdoc(member).split())}"


def entry(name, export, shared):
    text = inspect.getdoc(export)
    blocks = dict(re.findall(r"^(Returns|Example):\n((?:    .*\n?)+)", text, re.M))
    call = textwrap.fill(f"{name}{inspect.Signature(parameters(export))}", 110, subsequent_indent="    ")
    parts = [f"## {name}", f"```text\n{call}\n```", re.split(r"\n\n(?:Args|Example):", text)[0]]
    arguments = described_arguments(export).items()
    if own := [f"- `{key}`: {about}" for key, about in arguments if (key, about) not in shared]:
        parts.append("\n".join(own))
    if len(own) < len(arguments):
        parts.append("Its other arguments are among the [shared options](#shared-options).")
    if members := MEMBERS.get(export.__name__):
        parts.append("\n".join(member_line(export, member) for member in members))
    if "Returns" in blocks:
        parts.append("Returns: " + " ".join(blocks["Returns"].split()))
    return "\n\n".join([*parts, f"```pycon\n{textwrap.dedent(blocks['Example']).strip()}\n```"])


def page():
    described = [pair for _, export in exports() for pair in described_arguments(export).items()]
    shared = [pair for pair in dict.fromkeys(described) if described.count(pair) > 4]
    options = "## Shared options\n\n" + "\n".join(f"- `{name}`: {about}" for name, about in shared)
    entries = [entry(name, export, shared) for name, export in exports()]
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join([INTRODUCTION.strip(), options, *entries])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
