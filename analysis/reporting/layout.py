"""What the report shows, and where. It goes by an artifact's kind and its exhibits' names, so it holds for old ones."""

from typing import NamedTuple


class Command(NamedTuple):
    """The command that makes one kind of artifact."""

    name: str
    function: str  # Its public function, as PACKAGE:NAME.
    topic: tuple[str, ...] = ()  # A result gives way to a wider or newer one, unless these of their fields differ.


COMMANDS = {
    "bases": Command("train", "cache_tool:train"),
    "followups": Command("followup", "followup:train_followup"),
    "ablations": Command("ablate", "followup:ablate"),
    "evaluations": Command("evaluate", "followup:evaluate", ("images", "matches", "categories")),
    "sweeps": Command("followup", "followup:train_followup"),
    "classes": Command("classes", "analysis:classes"),
    "evidence": Command("evidence", "analysis:evidence", ("class_", "followups", "condition")),
    "mircs": Command("mirc", "analysis:mirc"),
    "explanations": Command("mirc", "analysis:mirc", ("digest", "label", "class_")),
    "reliance": Command("reliance", "analysis:reliance"),
    "rsa": Command("rsa", "analysis:rsa", ("references", "method", "subjects", "only", "values", "numbers")),
    "shape": Command("shape", "analysis:shape"),
    "analyses": Command("", "", ("command", "arguments")),  # Each one's record names its command.
}
NETWORKS = ("bases", "followups")  # These show only in the learning curves.
STUDY = ("ablations", "classes", "rsa", "mircs")  # The report says so while a dataset lacks one of these.


class Section(NamedTuple):
    """The place of the exhibits of one name."""

    group: str
    title: str
    paper: str = ""  # The number of the paper's figure that it answers to.


_OWN, _SCRAMBLING, _CLASSES = "What a network itself relies on", "Follow-ups and scrambling", "Classes"
_RSA, _MIRCS = "Representations", "The smallest crops"
SECTIONS = {
    "reliance": Section(_OWN, "Where arrangement is used"),
    "reliance-differences": Section(_OWN, "Differences between networks and between sets of images"),
    "reliance-classes": Section(_OWN, "The same for each class"),
    "shape-bias": Section(_OWN, "Shape or texture"),
    "shape-triplets": Section(_OWN, "Shape or texture, in the embedding"),
    "shape-tests": Section(_OWN, "Edges, silhouettes, and errors like people's"),
    "shape-scrambled": Section(_OWN, "Where the shape decisions come from"),
    "evidence": Section(_OWN, "Where the evidence for a class lies"),
    "mirc-image": Section(_OWN, "The smallest crops of one image"),
    "datasets": Section(_SCRAMBLING, "The datasets side by side", "1"),
    "accuracy": Section(_SCRAMBLING, "Accuracy and receptive field", "1c"),
    "gains": Section(_SCRAMBLING, "What a follow-up adds", "1e"),
    "costs": Section(_SCRAMBLING, "What scrambling at test time costs", "1f"),
    "scramble-size": Section(_SCRAMBLING, "The distance at which relations matter"),
    "wide": Section(_SCRAMBLING, "The wide control", "A.1"),
    "conditions": Section(_SCRAMBLING, "Every condition", "A.2"),
    "sweep": Section(_SCRAMBLING, "Sweeps of follow-ups"),
    "transfer": Section(_SCRAMBLING, "Accuracy on other images"),
    "transfer-differences": Section(_SCRAMBLING, "Differences between sets of images"),
    "transfer-categories": Section(_SCRAMBLING, "Accuracy on each class of other images"),
    "confusions": Section(_SCRAMBLING, "Confusions on other images"),
    "classes": Section(_CLASSES, "The most and least sensitive classes", "2a, 2b"),
    "ratios": Section(_CLASSES, "Scrambling ratios", "2c"),
    "overlaps": Section(_CLASSES, "Classes that sources agree on", "2d"),
    "f1-reference": Section(_CLASSES, "What a wider field gives each class", "2e"),
    "f1-followup": Section(_CLASSES, "What a follow-up gives each class", "2f"),
    "trajectories": Section(_RSA, "Representations, layer by layer", "3a"),
    "rdms": Section(_RSA, "RDMs of the last layers", "3c"),
    "explained": Section(_RSA, "Likeness to the widest source", "3d to 3f"),
    "contrast": Section(_RSA, "Likeness on sensitive and insensitive classes", "3g"),
    "reference": Section(_RSA, "Match to your RDMs"),
    "mirc-gallery": Section(_MIRCS, "Minimal recognisable configurations", "4b"),
    "mirc-levels": Section(_MIRCS, "How small a patch suffices", "4c to 4e"),
    "clusters": Section(_MIRCS, "What a class's MIRCs show", "A.3"),
    "learning": Section("Training", "Learning curves"),
}
