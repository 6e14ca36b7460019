"""What a file says about each of its RDMs: which reference it belongs to, which subject, and which session."""

import re
from typing import NamedTuple

import numpy as np

_SUBJECTS, _SESSIONS = r"sub(?:j(?:ect)?)?|participant|observer|rater", r"sess?(?:ion)?|run"
_SUBJECT = re.compile(rf"(?<![a-z0-9])(?:{_SUBJECTS})[ :_-]*\d+(?![a-z0-9])|(?<=^rdmutv_).+", re.I)  # Meadows' too.
_SESSION = re.compile(rf"(?<![a-z])(?:{_SESSIONS})[ :_-]*\d+", re.I)
_LIST_OF = r"(?:^|\.)(?:{})s?[_. ]?(?:(?:id|name|number|label|list)s?)?$"
SUBJECT_LIST, SESSION_LIST = (re.compile(_LIST_OF.format(words), re.I) for words in (_SUBJECTS, _SESSIONS))


class Owner(NamedTuple):
    """The reference, subject and session that an RDM belongs to."""

    reference: str = ""
    subject: str = ""
    session: str = ""

    def named(self, name: str, key: str = "") -> "Owner":
        """Add what a name says, such as IT_sub01 or "hIT | BE | Session: 1". ``key`` is the list that has it."""
        if SESSION_LIST.search(key):
            return self._replace(session=joined(self.session, name))
        session, name = joined(self.session, *_SESSION.findall(name)), _SESSION.sub("", name)
        reference, subject, rest = [*name.split("|", 2), "", ""][:3]
        if not subject.strip() and SUBJECT_LIST.search(key):
            reference, subject = "", reference
        elif not subject.strip():
            subject, reference = joined(*_SUBJECT.findall(reference)), _SUBJECT.sub("", reference)
        reference = joined(self.reference, reference.removeprefix("rdmutv"), rest)
        return Owner(reference, joined(subject) or self.subject, session)


def joined(*parts: str) -> str:
    return " ".join(filter(None, (part.strip(" _,|").rstrip("-") for part in parts)))


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "SU"


def as_texts(values: np.ndarray) -> list[str]:
    if is_text(values):
        return [(item.decode() if isinstance(item, bytes) else item).strip() for item in values.ravel().tolist()]
    return [f"{item:.15g}" for item in values.flat]


def naming_labels(labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Leave out the labels that tell no RDMs apart: constant numbers, and what goes with the subject, as an age."""
    subjects = next((as_texts(values) for key, values in labels.items() if SUBJECT_LIST.search(key)), None)

    def is_idle(values: np.ndarray) -> bool:
        texts = as_texts(values)
        if subjects and len(set(zip(subjects, texts, strict=True))) == len(set(subjects)):
            return not is_text(values) or len(set(texts)) == len(set(subjects)) > 1
        return not is_text(values) and len(set(texts)) == 1

    return {key: values for key, values in labels.items() if SUBJECT_LIST.search(key) or not is_idle(values)}


def owners_in(shape: tuple[int, ...], labels: dict[str, np.ndarray], outer: Owner) -> list[Owner]:
    """The owner of each RDM of an array, from labels of the array's shape.

    RDMs that no label tells apart are subjects along their first axis, and sessions along any other.
    """
    owners = [outer] * int(np.prod(shape))
    for key, values in labels.items():
        names = [text if is_text(values) else f"{key} {text}" for text in as_texts(values)]
        owners = [owner.named(name, key) for owner, name in zip(owners, names, strict=True)]
    for field in ("subject", "session"):
        for owner in dict.fromkeys(owners):
            alike = [flat for flat, other in enumerate(owners) if other == owner]
            if len(alike) > 1 and not (field == "subject" and owner.subject):
                first_axis = next(places for places in np.unravel_index(alike, shape) if np.ptp(places))
                ranks = np.unique(first_axis if field == "subject" else alike, return_inverse=True)[1]
                for flat, rank in zip(alike, ranks, strict=True):
                    owners[flat] = owner._replace(**{field: joined(getattr(owner, field), str(rank + 1))})
    return owners
