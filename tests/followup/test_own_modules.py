"""Trained weights load into a user's module whenever that still computes the same."""

import shutil

import pytest
import torch
from torch import nn

import followup
from cache_tool import InputError, Workspace
from cache_tool.networks.renaming import accept_old_names, renamed_layer
from followup.custom import LOGITS

HEAD = '''
class Own(nn.Module):
    def __init__(self, channels, classes):
        """A docstring."""
        super().__init__()
        self.gain, self.hidden, self.out = 2.0, nn.Linear(channels, 5), nn.Linear(5, classes)

    def forward(self, maps):
        pooled = nn.functional.dropout(maps.mean((2, 3)), 0.1, self.training)
        return self.out(self.gain * self.hidden(pooled).tanh())
'''
BACKBONE = '''
class Own(nn.Module):
    def __init__(self):
        """A docstring."""
        super().__init__()
        self.gain, self.hidden, self.out = 2.0, nn.Conv2d(3, 3, 3, 2), nn.Sequential(nn.Conv2d(3, 3, 3, 2), nn.ReLU())

    def forward(self, images):
        return self.out(self.gain * self.hidden(images).tanh())
'''
HARMLESS = [
    ("A docstring", "Words"),
    ("Own", "Mine"),
    ("gain", "scale"),
    ("f.out", "f.last"),
    ("hidden", "first"),
]
IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def defined(code, old="", new=""):
    names = {"nn": nn}
    exec(code.replace(old, new), names)
    return names.get("Own") or names["Mine"]


@pytest.fixture(scope="module")
def stored(finished, tmp_path_factory):
    """A follow-up of the user's on a backbone of the user's, and its logits."""
    workspace = Workspace(shutil.copytree(finished.path, tmp_path_factory.mktemp("own") / "workspace"))
    modules = {"network": defined(HEAD), "backbone": defined(BACKBONE)}
    path = followup.train_followup(workspace, "tiny", layer="out.1", epochs=1, **modules).path
    return path, followup.load(path, **modules)(IMAGES)


@pytest.fixture(params=["trained logits", "only the untrained module's outputs"])
def path(request, stored, tmp_path):
    copy = shutil.copytree(stored[0].parent.parent, tmp_path / "workspace") / "followups" / stored[0].name
    if request.param != "trained logits":
        (copy / LOGITS).unlink()
    return copy


@pytest.mark.parametrize("edit", HARMLESS)
def test_edits_that_change_no_output_do_not_stop_loading(path, stored, edit):
    model = followup.load(path, network=defined(HEAD, *edit), backbone=defined(BACKBONE, *edit))
    assert torch.equal(model(IMAGES), stored[1])


@pytest.mark.parametrize("edit", [("2.0", "2.1"), ("tanh", "sigmoid")])
@pytest.mark.parametrize(("keyword", "code"), [("network", HEAD), ("backbone", BACKBONE)], ids=["network", "backbone"])
def test_a_module_that_computes_something_else_loads_only_unchecked(path, stored, keyword, code, edit):
    modules = {"network": defined(HEAD), "backbone": defined(BACKBONE), keyword: defined(code, *edit)}
    with pytest.raises(InputError, match=f"{keyword}= is not the module.*check=False"):
        followup.load(path, **modules)
    assert not torch.equal(followup.load(path, check=False, **modules)(IMAGES), stored[1])


def test_a_follow_ups_initial_weights_do_not_matter(stored):
    model = followup.load(stored[0], network=defined(HEAD)(3, 3), backbone=defined(BACKBONE))
    assert torch.equal(model(IMAGES), stored[1])


def test_a_backbones_checkpoint_may_be_gone(trained, tmp_path):
    backbone = defined(BACKBONE)
    torch.save(backbone().state_dict(), tmp_path / "weights.pt")
    options = {"backbone": backbone, "weights": tmp_path / "weights.pt", "layer": "out", "kind": "linear", "epochs": 1}
    path = followup.train_followup(trained, "tiny", **options)
    logits = followup.load(path, backbone=backbone)(IMAGES)
    (tmp_path / "weights.pt").unlink()
    assert torch.equal(followup.load(path, backbone=defined(BACKBONE, "hidden", "first"))(IMAGES), logits)


def test_layers_of_one_shape_are_paired_by_their_order_or_not_at_all():
    old = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    new = nn.Sequential(nn.Identity(), nn.Linear(2, 2), nn.Linear(2, 2))
    with pytest.raises(InputError, match="could be any of"):
        accept_old_names(new, old.state_dict(), ordered=False)
    names = accept_old_names(new, old.state_dict(), ordered=True)
    new.load_state_dict(old.state_dict())
    assert torch.equal(new(torch.eye(2)), old(torch.eye(2))) and renamed_layer("1", names) == "2"
