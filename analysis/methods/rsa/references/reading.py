"""From the user's files to named references, each a stack of subjects in the order of the stimuli."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.methods.rsa.references.containers import READERS, UNREADABLE
from analysis.methods.rsa.references.entries import Entry, entries
from analysis.methods.rsa.references.naming import NOBODY, Whose
from analysis.methods.rsa.references.ordering import stimulus_rows
from cache_tool.errors import InputError, one_of, some_of


class Subjects(NamedTuple):
    """One reference."""

    rdms: np.ndarray  # (subjects, n, n)
    names: list[str]
    sessions: int  # In all.

    def __str__(self) -> str:
        if len(self.names) == 1:
            return "one RDM" + f", the mean of {self.sessions} sessions" * (self.sessions > 1)
        averaged = f", from {self.sessions} sessions that are averaged within each" * (self.sessions > len(self.names))
        return f"{len(self.names)} subjects ({some_of(self.names, 8)}){averaged}"


def _square(values: np.ndarray, count: int) -> np.ndarray:
    """Symmetric, with a zero diagonal. One triangle may be left empty, or zero."""
    rdm, (first, second) = np.full((count, count), np.nan), np.triu_indices(count, 1)
    rdm[(first, second) if values.ndim == 1 else ...] = values
    halves = [half for half in (rdm[first, second], rdm[second, first]) if np.nan_to_num(half).any()]
    if not halves or not np.isfinite(halves).all():
        raise ValueError("some of its dissimilarities are missing or not finite.")
    tolerance = 1e-4 * np.abs(halves).max()
    if not np.allclose(halves[0], halves[-1], rtol=0, atol=tolerance):
        raise ValueError("it is not symmetric. Average it with its transpose, if that is what you mean.")
    if np.abs(np.nan_to_num(rdm.diagonal())).max() > tolerance:
        raise ValueError("its diagonal is not zero. If it holds similarities, convert them to dissimilarities.")
    if not np.ptp(halves[0]):
        raise ValueError("it has the same value for every pair.")
    rdm[first, second] = rdm[second, first] = halves[0]
    np.fill_diagonal(rdm, 0)
    return rdm


def _read(path: Path, count: int) -> list[Entry]:
    if path.suffix.lower() not in READERS:
        raise InputError(f"--reference {path} must be one of: {', '.join(READERS)}.")
    try:
        tree = READERS[path.suffix.lower()](path, count)
    except UNREADABLE as error:
        raise InputError(f"--reference {path}: {error}") from None
    if not (found := list(entries(tree, count, {}))):
        shapes = some_of([f"{key} {np.shape(value)}".strip() for key, value in tree.items()]) or "nothing"
        sizes = f"{count}x{count} or {math.comb(count, 2)} long"
        raise InputError(f"--reference {path}: RDMs of the {count} stimuli are {sizes}, and it has {shapes}.")
    return found


def _file_names(paths: Sequence[Path]) -> list[str]:
    """Their stems, with as many of their folders as tell them apart."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [" ".join(path.with_suffix("").parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} {place}" for place, path in enumerate(paths, 1)]


def _across_files(files: Sequence[list[Entry]], names: list[str]) -> list[list[Whose]]:
    """A file of one subject is one subject of whatever it holds. A file of several is a reference of its own."""
    parsed, owners = [NOBODY.named(name) for name in names], []
    for found, name, said in zip(files, names, parsed, strict=True):
        things, alone = {one.whose.thing for one in found}, len({one.whose.subject for one in found}) == 1
        if alone and len(files) > 1:
            shared = said if all(one.subject for one in parsed) else Whose((), name)
            owners.append([Whose(shared.thing + one.whose.thing * (len(things) > 1), shared.subject) for one in found])
        else:
            prefix = (name,) * any(one.whose.thing in things for other in files if other is not found for one in other)
            owners.append([one.whose._replace(thing=prefix + one.whose.thing or (name,)) for one in found])
    return owners


def read_references(
    paths: Sequence[Path], stimuli: Sequence[str], own_folder: bool = True,
    subjects: str = "auto", only: Sequence[str] = (),
) -> dict[str, Subjects]:  # fmt: skip
    """``only`` chooses references by name. Then ``subjects`` may be all, to join them, or none, to part them."""
    files = [_read(path, len(stimuli)) for path in paths]
    members = [
        (" ".join(whose.thing) or "subjects", whose.subject, path, entry)
        for path, found, owners in zip(paths, files, _across_files(files, _file_names(paths)), strict=True)
        for entry, whose in zip(found, owners, strict=True)
    ]
    for name in only:
        one_of("--only", name, list(dict.fromkeys(name for name, *_ in members)))
    sessions: dict[str, dict[str, list[np.ndarray]]] = {}
    for name, subject, path, entry in (member for member in members if not only or member[0] in only):
        try:
            rows = stimulus_rows(entry.lists, stimuli, own_folder)
            rdm = _square(entry.values, len(stimuli))[rows[:, None], rows]
        except ValueError as error:
            where = f" ({f'{name} {subject}'.strip()})" * (len(members) > len(paths))
            raise InputError(f"--reference {path}{where}: {error}") from None
        both = f"{name} {subject}".strip()
        name, subject = {"auto": (name, subject), "all": ("subjects", both), "none": (both, "")}[subjects]
        sessions.setdefault(name, {}).setdefault(subject, []).append(rdm)
    return {
        name: Subjects(
            np.stack([np.mean(own, 0) for own in found.values()]), list(found), sum(map(len, found.values()))
        )
        for name, found in sessions.items()
    }
