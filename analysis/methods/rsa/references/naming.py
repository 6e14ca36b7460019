"""What the names in a file say about an RDM: which thing it is of, which subject, and which session."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

Tags = dict[str, np.ndarray]  # By their names, arrays that have an item for each RDM, or for each along one axis.
_SUBJECTS = r"sub(?:j(?:ect)?)?s?|participants?|observers?|raters?"
_SESSIONS = r"sess?(?:ion)?s?|runs?"
_SUBJECT = re.compile(rf"(?<![a-z0-9])(?:(?:{_SUBJECTS})[ :_-]*|[sp])\d+(?![a-z0-9])|(?<=^rdmutv_).+", re.I)
_SESSION = re.compile(rf"(?<![a-z])(?:{_SESSIONS})[ :_-]*\d+", re.I)
_NAMING = re.compile(r"name|label|model|roi|region|area|layer|species|time", re.I)


class Whose(NamedTuple):
    """What an RDM is of. Those that agree in ``thing`` and ``subject`` are sessions."""

    thing: tuple[str, ...] = ()
    subject: str = ""

    def named(self, name: str, key: str = "") -> "Whose":
        """With what a name says, such as IT_sub01 or "hIT | BE | Session: 1". ``key`` is what that name is of."""
        if _says(_SESSIONS, key):
            return self
        if _says(_SUBJECTS, key) and "|" not in name:
            return self._replace(subject=_SESSION.sub("", name).strip(" _-"))
        thing, *rest = (part.strip() for part in _SESSION.sub("", name).split("|"))
        subject = rest[0] if rest and rest[0] else next(iter(_SUBJECT.findall(thing)), "")
        thing = thing if rest and rest[0] else _SUBJECT.sub("", thing).removeprefix("rdmutv")
        parts = [part.strip(" _-,") for part in (thing, *rest[1:])]
        return Whose((*self.thing, *filter(None, parts)), subject or self.subject)


NOBODY = Whose()


def _says(words: str, key: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{words})(?![a-z])", re.sub("(?<=[a-z])(?=[A-Z])", "_", key), re.I))


def as_texts(values: np.ndarray) -> list[str] | None:
    """Text or whole numbers, as text."""
    if values.dtype.kind in "SU":
        return [(item.decode() if isinstance(item, bytes) else item).strip() for item in values.ravel().tolist()]
    if values.dtype.kind in "iuf" and np.isfinite(values).all() and (values == np.round(values)).all():
        return [str(int(item)) for item in values.flat]
    return None


def is_about_members(key: str) -> bool:
    return _says(f"{_SUBJECTS}|{_SESSIONS}", key)


def is_a_name(key: str) -> bool:
    return bool(_NAMING.search(key)) and not re.search("file|path", key, re.I)


def choose_tags(columns: Tags, shape: tuple[int, ...], count: int) -> Tags:
    """Those that name the members of an array of RDMs of that shape. ``count`` is the number of stimuli."""
    return {
        key: values
        for key, values in columns.items()
        if values.size in (math.prod(shape), *shape) and values.dtype.kind in "SUiuf"
        if is_about_members(key) or (values.size != count and (is_a_name(key) or values.dtype.kind in "SU"))
    }


def described_tags(descriptors: Tags) -> Tags:
    """rsatoolbox's, without those that only go with the subject, such as an age."""
    tags = {key: np.atleast_1d(own) for key, own in descriptors.items() if key != "index" and np.ndim(own) < 2}
    people: list[object] = next(
        (own.tolist() for key, own in tags.items() if _says(_SUBJECTS, key) and own.dtype != object), []
    )

    def follows_subject(key: str, own: np.ndarray) -> bool:
        paired = len(set(zip(people, own.tolist(), strict=False))) == len(set(people))
        return (
            paired and not _says(_SUBJECTS, key) and (own.dtype.kind not in "SU" or len(set(own)) == len(set(people)))
        )

    return {key: own for key, own in tags.items() if own.dtype != object and not (people and follows_subject(key, own))}


def members(whose: Whose, key: str, shape: tuple[int, ...], tags: Tags) -> list[Whose]:
    """For an array of RDMs called ``key``. Members that nothing tells apart are subjects along the first axis that
    has no names, and sessions along any other.
    """
    found, sessions = [], []
    for flat, place in enumerate(np.ndindex(shape)):
        own, said = whose, list[str]()
        for name, values in tags.items():
            along = next((place[axis] for axis, length in enumerate(shape) if length == values.size), 0)
            item = np.array(values.flat[flat if values.size == math.prod(shape) else along])
            text = (as_texts(item) or [str(item)])[0]
            about = key if _says(_SUBJECTS, key) and _says("names?|id", name) else name
            own = own.named(text if values.dtype.kind in "SU" else f"{name} {text}", about)
            said += [text] if _says(_SESSIONS, name) else _SESSION.findall(text)
        found.append(own)
        sessions.append(tuple(said))
    if _says(_SESSIONS, key):
        return found
    numbered, seen = [], dict[tuple[Whose, tuple[str, ...]], list[int]]()
    named = {values.size for values in tags.values()}
    axis = next((axis for axis, length in enumerate(shape) if length not in named), 0)
    alike = Counter(zip(found, sessions, strict=True))
    for own, session, place in zip(found, sessions, np.ndindex(shape), strict=True):
        if not own.subject and alike[own, session] > 1:
            earlier = seen.setdefault((own, session), [])
            earlier += [place[axis]] * (place[axis] not in earlier)
            own = own._replace(subject=str(1 + earlier.index(place[axis])))
        numbered.append(own)
    return numbered
