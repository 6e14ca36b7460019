"""The report's sections, in order, and the command that makes each one's exhibits."""

from typing import NamedTuple


class Section(NamedTuple):
    name: str
    title: str
    paper: str  # Its counterpart's number.
    command: str
    optional: bool = False  # Left out while no dataset has it.


_ABLATE, _CLASSES, _RSA, _MIRC = "ablate", "classes", "rsa", "mirc"
SECTIONS = (
    Section("accuracy", "Accuracy and receptive field", "1c", _ABLATE),
    Section("gains", "What a follow-up adds", "1e", _ABLATE),
    Section("costs", "What scrambling at test time costs", "1f", _ABLATE),
    Section("scramble-size", "The distance at which relations matter", "", _ABLATE),
    Section("wide", "The wide control", "A.1", "ablate --erf 11,227,11-wide"),
    Section("conditions", "Every condition", "A.2", _ABLATE),
    Section("classes", "The most and least sensitive classes", "2a, 2b", _CLASSES),
    Section("ratios", "Scrambling ratios", "2c", _CLASSES),
    Section("overlaps", "Classes that sources agree on", "2d", _CLASSES),
    Section("f1-reference", "What a wider field gives each class", "2e", _CLASSES),
    Section("f1-followup", "What a follow-up gives each class", "2f", _CLASSES),
    Section("trajectories", "Representations, layer by layer", "3a", _RSA),
    Section("rdms", "RDMs of the last layers", "3c", _RSA),
    Section("explained", "Likeness to the widest source", "3d to 3f", _RSA),
    Section("contrast", "Likeness on sensitive and insensitive classes", "3g", _RSA),
    Section("reference", "Match to your RDMs", "", "rsa --stimuli FOLDER --reference FILE", optional=True),
    Section("mirc-gallery", "Minimal recognisable configurations", "4b", _MIRC),
    Section("mirc-levels", "How small a patch suffices", "4c to 4e", _MIRC),
    Section("clusters", "What a class's MIRCs show", "A.3", "mirc --class NAME"),
    Section("learning", "Learning curves", "", "train"),
)
