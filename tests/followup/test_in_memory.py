import os

import numpy as np
import pandas
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import cache_tool
import followup
from cache_tool import CachetoolError, InputError
from followup.fit import levelled_off
from tests.kit import TINY
from tests.pretend import pretend


def arranged(count, seed=0):
    """Maps with two marked vectors, whose class is which of them is on the left."""
    rng = np.random.default_rng(seed)
    maps, labels = rng.normal(0, 0.1, (count, 4, 4, 4)).astype(np.float32), np.arange(count) % 2
    maps[np.arange(count), labels, 1, 1] += 3
    maps[np.arange(count), 1 - labels, 1, 2] += 3
    return maps, labels


SMALL = (*arranged(16), *arranged(8, 1))


@pytest.fixture(scope="module")
def exact(tmp_path_factory, images):
    """A workspace whose cache has one unrounded view of each image, which cannot be shifted."""
    workspace = cache_tool.Workspace(tmp_path_factory.mktemp("exact"))
    cache_tool.add_data(workspace, "d", images, **TINY | {"views": 1, "bits": 32, "epochs": 1})
    cache = cache_tool.open_cache(cache_tool.extract(workspace, "d"))
    splits = [(torch.stack([maps for maps, _ in split]), split.labels) for split in (cache.train, cache.test)]
    return workspace, (*splits[0], *splits[1])


@pytest.mark.parametrize(
    "options", [{}, {"scramble": "global", "optimizer": "adamw"}, {"scramble": "random"}, {"kind": "pointwise"}]
)
def test_it_gives_the_commands_weights_and_scores_on_the_same_maps(exact, options):
    workspace, splits = exact
    options = options | {"epochs": 2, "batch": 16, "learning_rate": 0.01}
    stored = followup.train_followup(workspace, "d", **options)
    result = followup.fit_followup(*splits, preset="small", strides=2, **options)
    assert all(stored.rows[0][name] == value for name, value in result.rows[0].items() if name != "permutation_seed")
    weights = load_file(stored.path / "weights.safetensors")
    torch.testing.assert_close(dict(result.network.network.state_dict()), weights, rtol=0, atol=0)
    assert result.accuracy == stored.accuracy


@pytest.mark.parametrize(("scramble", "solved"), [("none", True), ("global", True), ("random", False)])
def test_only_a_followup_that_sees_positions_learns_an_arrangement(scramble, solved):
    (maps, labels), names = arranged(200, 1), np.array(["right", "left"])
    train_maps, train_labels = arranged(64)
    result = followup.fit_followup(train_maps, names[train_labels], maps, names[labels], scramble=scramble, epochs=12)
    right = np.array(result.classes)[result.network(torch.from_numpy(maps)).argmax(1)] == names[labels]
    assert all(accuracy > 0.9 if solved else accuracy < 0.7 for accuracy in (result.accuracy, right.mean()))
    assert result.table["fitted"].item() == (result.notes == []) == levelled_off(result.summary["curve"])
    tested = result.plot().axes[0].lines[1].get_ydata()
    assert list(tested) == [100 * point["test_accuracy"] for point in result.summary["curve"]] and len(tested) == 12


def test_every_kind_of_maps_and_labels_gives_the_same_network():
    maps, labels = arranged(16)
    kinds = [
        (maps, labels),
        (torch.tensor(maps, dtype=torch.float64, requires_grad=True), torch.tensor(labels).float()),
        (maps.astype(">f4"), pandas.Series(["ab"[label] for label in labels])),
        (torch.tensor(maps).contiguous(memory_format=torch.channels_last), list(torch.tensor(labels) * 70 - 1)),
    ]
    first, *others = (followup.fit_followup(*kind, *kind, epochs=1).network.state_dict() for kind in kinds)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_it_trains_in_any_mode_and_leaves_the_callers_state_module_and_folder_alone(mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 2))
    plain = followup.fit_followup(*SMALL, network=module, epochs=2).network.network[2].weight

    def state():
        flags = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        return flags, torch.get_rng_state().tolist(), module.training, module[2].weight.tolist(), os.listdir()

    with mode():
        before = state()
        result = followup.fit_followup(*map(torch.tensor, SMALL), network=module, epochs=2)
        assert state() == before
    assert result.network.network[2].weight.equal(plain) and not plain.equal(module[2].weight)
    assert not any(layer.training for layer in result.network.modules())


LONG = list(range(5000))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_maps": SMALL[0].tolist()}, "train_maps must be a tensor"),
        ({"test_maps": SMALL[2][..., :2]}, "and each of test_maps"),
        ({"test_maps": SMALL[2] * np.nan}, "test_maps must hold finite"),
        ({"train_labels": "cat"}, "train_labels must be a list"),
        ({"train_labels": LONG}, "5,000 labels for 16 maps"),
        ({"train_labels": np.eye(16)}, "all names or all whole numbers"),
        ({"train_labels": SMALL[1] / 2}, "holds 0.5"),
        ({"train_labels": [1] * 16}, "two classes"),
        ({"test_labels": list("01") * 4}, "lacks: '0', '1'"),
        ({"network": nn.Conv2d(4, 2, 1)}, r"gives \(2, 2, 4, 4\)"),
        ({"network": nn.Sequential(nn.Flatten(), nn.Linear(64, 2)).requires_grad_(False)}, "no weights to train"),
        ({"scramble": LONG}, "not a permutation"),
        ({"scramble": dict.fromkeys(LONG)}, "scramble"),
        *(({name: LONG}, name) for name in ("network", "kind", "epochs", "optimizer", "preset", "seed", "device")),
    ],
)
def test_wrong_input_is_refused_by_name_and_briefly(change, message):
    given = dict(zip(["train_maps", "train_labels", "test_maps", "test_labels"], SMALL, strict=True))
    with pytest.raises(InputError, match=message) as refusal:
        followup.fit_followup(**given | change)
    assert len(str(refusal.value)) < 300


def test_a_loss_that_overflows_is_an_error():
    with pytest.raises(CachetoolError, match=r"no longer finite.*`learning_rate`"):
        followup.fit_followup(SMALL[0] * 1e37, *SMALL[1:], epochs=2)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_maps_may_be_on_any_device_and_the_network_ends_beside_them(home):
    with pretend("cuda"):
        maps, labels = (torch.tensor(values).to(home) for values in SMALL[:2])
        result = followup.fit_followup(maps, labels, maps, labels, scramble="global", epochs=1)
        assert result.network(followup.scramble(maps)).device.type == home
