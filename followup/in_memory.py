"""Training a follow-up on maps that are in memory, with no workspace."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from cache_tool.errors import CachetoolError, InputError, blaming, in_range, one_of
from cache_tool.networks.architecture import fewest_strides
from cache_tool.networks.devices import computing
from cache_tool.networks.weights import seeded
from cache_tool.recipe import make_recipe
from cache_tool.results.drawings import drawing
from cache_tool.results.result import Exhibit, Result
from cache_tool.tables import Rows
from cache_tool.training.loop import CURVE_TEST_IMAGES, fit
from cache_tool.training.settings import checked_setting, followup_training
from followup.design import KINDS, Custom, Design
from followup.fit import fit_notes, levelled_off
from followup.learners import behind_scramble, fixed_permutation, network_maker, new_learner, new_network
from followup.maps import MemoryFeed
from followup.scrambles import Scramble

if TYPE_CHECKING:
    from cache_tool.results.canvas import Canvas

NARROWEST, WIDEST = 64, 1024  # The default width is the maps' own between these. The paper's is the widest.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedFollowUp(Result):
    """A follow-up that was trained in memory, with its scores and its learning curve."""

    accuracy: float
    network: nn.Module  # From unscrambled maps to logits.
    classes: list[Any] = field(default_factory=list)  # The label of each logit.


def fit_followup(
    train_maps: Any, train_labels: Any, test_maps: Any, test_labels: Any, *,
    scramble: Any = "none", kind: str = "spatial", network: Any = None, epochs: int | None = None,
    batch: int | None = None, optimizer: str = "sgd", learning_rate: float | None = None,
    weight_decay: float | None = None, preset: str = "paper", width: int | None = None, strides: int | None = None,
    seed: int = 0, device: str | torch.device = "auto",
) -> FittedFollowUp:  # fmt: skip
    """Train a follow-up on your own maps, as ``cachetool followup`` does on a cache. It writes no file.

    The maps are used as they are, with no shifts or flips. The last epoch is the result.

    Args:
        train_maps: An (N, C, H, W) tensor or array.
        train_labels: A whole number or a name for each of them.
        test_maps: Maps of the same C, H and W, which are only scored.
        test_labels: Their labels.
        scramble: none, global, random, local:K, tiles:K, FILE.npy or a permutation's indices.
        kind: spatial, pointwise or linear.
        network: Your own nn.Module in place of ``kind``, or a function of (channels, classes) that makes one. A
            module is copied, and the copy is trained.
        epochs: The default is the preset's, or more for few maps.
        batch: The default is the preset's, or less for few maps.
        optimizer: sgd, or adamw with warm-up.
        learning_rate: The default comes from the preset, or is 0.001 for adamw.
        weight_decay: The default is 0, or 0.01 for adamw.
        preset: The recipe whose schedule gives those defaults.
        width: The channels of the follow-up's units. The default is C, but from 64 to 1,024.
        strides: How many spatial units have stride 2. The default, as behind a backbone, is the fewest with which
            the last sees the whole map. Behind a base, the command uses 2.
        seed: Decides the initial weights, the batches and the scramble.
        device: auto, cpu, cuda or mps.

    Returns:
        A result of one row, with its test ``accuracy``. ``plot()`` draws the learning curve, which is in
        ``summary["curve"]``. ``network`` is in eval mode on the device of ``train_maps``: it scrambles float32 maps
        and gives a logit for each of ``classes``, which are the sorted labels.

    Example:
        >>> maps, labels = torch.rand(40, 8, 4, 4), ["cat", "dog"] * 20
        >>> result = followup.fit_followup(maps[:30], labels[:30], maps[30:], labels[30:], scramble="global", epochs=2)
        >>> result.classes, result.network(maps).shape
        (['cat', 'dog'], torch.Size([40, 2]))
    """
    given: dict[str, Any] = {"epochs": epochs, "batch": batch, "optimizer": optimizer}
    given |= {"learning_rate": learning_rate, "weight_decay": weight_decay}
    settings = {name: checked_setting(name, value) for name, value in given.items() if value is not None}
    in_range("--seed", seed, 0, 2**31 - 1)
    one_of("--kind", str(kind), KINDS)
    splits = {"train": (train_maps, train_labels), "test": (test_maps, test_labels)}
    with computing(f"{device!s:.40}", gradients=True) as place:
        feed = MemoryFeed(splits, place)
        channels, rows, columns = feed.shape
        width = min(max(channels, NARROWEST), WIDEST) if width is None else width
        strides = fewest_strides(max(rows, columns)) if strides is None else strides
        in_range("--width", width, 1, 8192)
        in_range("--strides", strides, 0, 12)
        schedule = make_recipe(str(preset)).schedule
        training = followup_training(schedule, len(feed.labels["train"]), int(seed), **settings)
        chosen = kind if network is None else Custom("network", "", network_maker(network))
        parsed = Scramble.parse(scramble, (rows, columns))
        sizes = (channels, rows, columns), len(feed.classes), int(width), int(strides)
        design = Design("the follow-up", chosen, parsed, training, *sizes)
        if network is not None:
            _check_network(design, feed.maps["train"][[0, 1]].float().cpu())
        return _train(design, feed, place)


def _check_network(design: Design, maps: Tensor) -> None:
    shape = (len(maps), design.classes)
    wanted = f"network= must turn float32 maps of shape {tuple(maps.shape)} into logits of shape {shape}"
    with blaming(wanted), seeded():
        logits = new_network(design).train()(maps)
        if logits.shape != shape:
            raise InputError(f"{wanted}, and it gives {tuple(logits.shape)}.")
    if not logits.requires_grad:
        raise InputError("network= has no weights to train. Unfreeze some with requires_grad_().")


def _train(design: Design, feed: MemoryFeed, device: torch.device) -> FittedFollowUp:
    learner, _ = new_learner(design, device)
    (scores,) = fit([learner], feed, design.training.seed, device)
    if isinstance(scores, CachetoolError):
        raise CachetoolError(f"{scores} Use a lower --learning-rate, or maps with smaller values.")
    caption = f"The learning curve. A point uses up to {CURVE_TEST_IMAGES} test maps. Nothing is chosen from it."
    curve = Exhibit("learning", caption, learner.curve, _learning_curve(learner.curve, 1 / design.classes))
    classifier = behind_scramble(design, learner.network, fixed_permutation(design)).to(feed.maps["train"].device)
    summary = scores | {"curve": learner.curve}
    result = FittedFollowUp(summary, [curve], accuracy=scores["accuracy"], network=classifier, classes=feed.classes)
    settings = {name: value for name, value in design.training.options().items() if name != "validation"}
    accuracies = {name: scores.get(name) for name in ("accuracy", "balanced_accuracy", "train_accuracy")}
    fitted = levelled_off(learner.curve)
    summary["rows"] = [{"scramble": str(design.scramble)} | settings | accuracies | {"fitted": fitted}]
    summary["notes"] = fit_notes([] if fitted else [design.title])
    return result


@drawing
def _learning_curve(canvas: "Canvas", curve: Rows, chance: float) -> None:
    from cache_tool.results.style import mark_chance

    ((axes,),) = canvas.panels(1, 1, 4.4, 3.0)
    epochs = [point["epoch"] for point in curve]
    for name, colour, marker in (("train", "#555555", "o"), ("test", "#0072B2", "s")):
        percents = [100 * point[f"{name}_accuracy"] for point in curve]
        axes.plot(epochs, percents, color=colour, marker=marker, markersize=2.5, linewidth=1.2, label=name)
    mark_chance(axes, chance)
    axes.set(xlabel="Epoch", ylabel="Accuracy (%)")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    canvas.legend()
