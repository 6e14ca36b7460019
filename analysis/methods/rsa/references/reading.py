"""From the user's files to named references, each a stack of subjects in the order of the stimuli."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.methods.rsa.references.containers import READERS, UNREADABLE
from analysis.methods.rsa.references.entries import StoredRdm, entries
from analysis.methods.rsa.references.naming import Owner, joined
from analysis.methods.rsa.references.ordering import stimulus_rows
from analysis.methods.rsa.references.values import dissimilarities
from cache_tool.errors import InputError, one_of, some_of


class Subjects(NamedTuple):
    """One reference: an RDM for each of its subjects."""

    rdms: np.ndarray  # (subjects, n, n)
    names: list[str]
    sessions: int  # In all.

    def __str__(self) -> str:
        if len(self.names) == 1:
            return "one RDM" + f", the mean of {self.sessions} sessions" * (self.sessions > 1)
        averaged = f", from {self.sessions} sessions that are averaged within each" * (self.sessions > len(self.names))
        return f"{len(self.names)} subjects ({some_of(self.names, 8)}){averaged}"


def _read(path: Path, count: int, subjects: str) -> list[StoredRdm]:
    if path.suffix.lower() not in READERS:
        raise InputError(f"--reference {path} must be one of: {', '.join(READERS)}.")
    try:
        tree = READERS[path.suffix.lower()](path, count)
        rdms = list(entries(tree, count, subjects, StoredRdm(None, {}, Owner(), path.stem), {}))
    except UNREADABLE as error:
        raise InputError(f"--reference {path}: {error}") from None
    if not rdms:
        shapes = some_of([f"{key} {np.shape(value)}".strip() for key, value in tree.items()]) or "nothing"
        sizes = f"{count}x{count} or {math.comb(count, 2)} long"
        raise InputError(f"--reference {path}: RDMs of the {count} stimuli are {sizes}, and it has {shapes}.")
    return rdms


def _file_names(paths: Sequence[Path]) -> list[str]:
    """Their stems, with as many of their folders as tell them apart."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [" ".join(path.with_suffix("").parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} {place}" for place, path in enumerate(paths, 1)]


def _subject_files(files: dict[str, list[Owner]], subjects: str) -> dict[str, Owner]:
    """The files that are each one subject, and what their names say."""
    lone = {name: Owner().named(name) for name, owners in files.items() if len({o.subject for o in owners}) == 1}
    named = {name: owner for name, owner in lone.items() if owner.subject}
    if len(lone) < 2 or subjects == "unnamed" or named == lone:
        return named if len(files) > 1 else {}
    people = {owner.reference for owner in lone.values()}
    words = zip_longest(*(re.split("[_ ]", person) for person in people))
    crossed = not any(len(set(column)) == len(people) for column in words)  # As IT_a, IT_b and V1_a are.
    if subjects == "auto" and (named or crossed or len(lone) < len(files)):
        raise InputError(
            f"--reference: {some_of(list(lone))} may be subjects or separate references. Give --subjects all if every "
            "RDM is a subject, or --subjects unnamed to keep these files apart. Or name them like IT_sub01."
        )
    return {name: Owner("", joined(owner.reference, owner.subject), owner.session) for name, owner in lone.items()}


def _across_files(files: dict[str, list[Owner]], subjects: str) -> list[Owner]:
    """A file of one subject is one subject of whatever it holds. Any other file's references are its own."""
    lone, owners = _subject_files(files, subjects), []
    for name, inside in files.items():
        elsewhere = {owner.reference for other in files if other != name for owner in files[other]}
        prefix = name * any(owner.reference in elsewhere for owner in inside)
        for reference, subject, session in inside:
            if file := lone.get(name):
                reference = joined(file.reference, reference) or "subjects"
                owners.append(Owner(reference, file.subject, joined(file.session, session)))
            else:
                owners.append(Owner(joined(prefix, reference) or name, subject, session))
    return owners


def read_references(
    paths: Sequence[Path], stimuli: Sequence[str], own_folder: bool = True,
    subjects: str = "auto", only: Sequence[str] = (), values: str = "auto", numbers: str = "auto",
) -> dict[str, Subjects]:  # fmt: skip
    """Read the files' references by name. The last four arguments are the options of ``rsa``."""
    files = dict(zip(_file_names(paths), (_read(path, len(stimuli), subjects) for path in paths), strict=True))
    owners = _across_files({name: [entry.owner for entry in rdms] for name, rdms in files.items()}, subjects)
    located = [(path, entry) for path, rdms in zip(paths, files.values(), strict=True) for entry in rdms]
    for name in only:
        one_of("--only", name, list(dict.fromkeys(owner.reference for owner in owners)))
    if numbers != "auto" and not any(entry.lists for _, entry in located):
        raise InputError("--numbers needs a reference that numbers its stimuli.")
    references: dict[str, dict[str, list[np.ndarray]]] = {}
    for (path, entry), owner in zip(located, owners, strict=True):
        if only and owner.reference not in only:
            continue
        try:
            rows = stimulus_rows(entry.lists, stimuli, own_folder, numbers)
            rdm = dissimilarities(entry.values, len(stimuli), f"{entry.called} {entry.owner.reference}", values)
        except ValueError as error:
            where = f" ({joined(*owner)})" * (len(owners) > len(paths))
            raise InputError(f"--reference {path}{where}: {error}") from None
        regrouped = {"all": ("subjects", joined(*owner[:2])), "none": (joined(*owner), "")}
        name, subject = regrouped.get(subjects, owner[:2])
        references.setdefault(name, {}).setdefault(subject, []).append(rdm[rows[:, None], rows])
    return {
        name: Subjects(np.stack([np.mean(s, 0) for s in people.values()]), list(people), sum(map(len, people.values())))
        for name, people in references.items()
    }
