"""The stratified 80/20 split, for datasets that come without one."""

from collections import Counter
from collections.abc import Sequence

TEST_SHARE = 0.2


def bundles(pictures: Sequence[str], groups: Sequence[str]) -> list[list[int]]:
    """Images that must share a side: copies of a picture, members of a group, and chains of the two."""
    leader = list(range(len(pictures)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for ties in (pictures, groups):
        first: dict[str, int] = {}
        for index, tie in enumerate(ties):
            if tie:
                leader[find(index)] = find(first.setdefault(tie, index))
    members: dict[int, list[int]] = {}
    for index in range(len(pictures)):
        members.setdefault(find(index), []).append(index)
    return list(members.values())


def make_split(
    labels: Sequence[str], pictures: Sequence[str], groups: Sequence[str], earlier: Sequence[str]
) -> list[str]:
    """Each image's side, "train" or "test". An image that has a side in ``earlier`` keeps it.

    New bundles are taken in the order of their pictures' hashes, so names and seeds play no part. One goes
    to the test side if that brings its classes nearer to their share and leaves each a training image.
    """
    sides = list(earlier)
    undecided = []
    for bundle in bundles(pictures, groups):
        if known := Counter(sides[index] for index in bundle if sides[index]):
            for index in bundle:
                sides[index] = sides[index] or known.most_common(1)[0][0]
        else:
            undecided.append(bundle)
    totals = Counter(labels)
    wanted = {label: max(1, round(TEST_SHARE * total)) for label, total in totals.items()}
    tested = Counter(label for label, side in zip(labels, sides, strict=True) if side == "test")
    for bundle in sorted(undecided, key=lambda bundle: min(pictures[index] for index in bundle)):
        counts = Counter(labels[index] for index in bundle)
        gain = sum(abs(wanted[c] - tested[c]) - abs(wanted[c] - tested[c] - n) for c, n in counts.items())
        needed = not any(tested[label] for label in counts)
        to_test = (gain > 0 or needed) and all(tested[label] + n < totals[label] for label, n in counts.items())
        if to_test:
            tested.update(counts)
        for index in bundle:
            sides[index] = "test" if to_test else "train"
    return sides
