import csv
import html
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import analysis
import cache_tool
import followup
from cache_tool import Artifact, CachetoolError, InputError
from cache_tool.recipe import PRESETS, make_recipe
from cache_tool.training.learner import Learner
from cache_tool.training.settings import followup_training
from followup.fit import levelled_off
from followup.networks import Shuffle
from tests.kit import run, run_json

QUICK = {"epochs": 2}


def kinds(workspace):
    return [folder.parent.name for folder in workspace.all_folders() if folder.parent.name != "followups"]


def test_each_setting_gives_another_followup_and_builds_nothing_else(trained):
    before = kinds(trained)
    changes = [{}, {"epochs": 3}, {"batch": 8}, {"learning_rate": 0.02}, {"optimizer": "adamw"}, {"weight_decay": 0.01}]
    changes += [{"followup_seed": 4}, {"permutation_seed": 4}, {"validation": True}]
    found = [followup.train_followup(trained, "tiny", scramble="global", **QUICK | change) for change in changes]
    assert len({one.manifest["weights"] for one in found}) == len({one.path.name[:-16] for one in found}) == 9
    assert kinds(trained) == before
    orders = [np.load(one.path / "permutation.npy").tolist() for one in found]
    assert orders.pop(7) == followup.permutation("global", (4, 4), 4).tolist() != orders[0] and orders == orders[:1] * 8


def test_naming_a_default_gives_the_same_followup(finished):
    plain = followup.train_followup(finished, "tiny")
    named = {name: plain.rows[0][name] for name in ("epochs", "batch", "learning_rate", "optimizer", "weight_decay")}
    assert followup.train_followup(finished, "tiny", **named).path == plain.path


def test_a_sweeps_members_are_those_trained_alone(trained):
    words = ["--scramble", "none,random", "--learning-rate", "0.01,0.03", "--followup-seeds", 2, "--epochs", 2]
    sweep = run_json(trained, "followup", "--dataset", "tiny", *words, "--workers", 2)
    rows, folder = sweep["rows"], Path(sweep["path"])
    assert len({Path(row["path"]).name[:-16] for row in rows}) == 8
    assert {Artifact.open(row["path"]).manifest["run"]["together"] for row in rows} == {4}
    assert [float(row["accuracy"]) for row in csv.DictReader((folder / "results.csv").open())] == [
        row["accuracy"] for row in rows
    ]
    for mean in sweep["means"]:
        own = [r["accuracy"] for r in rows if all(r[name] == mean[name] for name in ("scramble", "learning_rate"))]
        assert (mean["accuracy"], mean["sd"]) == pytest.approx((np.mean(own), np.std(own, ddof=1)))
    assert (folder / "sweep.png").exists() and "--validation" in sweep["notes"][0]
    page = html.unescape(analysis.report(trained).read_text())
    (command,) = re.findall(r"^cachetool (followup .*--followup-seeds.*)$", page, re.M)
    assert run_json(trained, *shlex.split(command))["path"] == sweep["path"]
    last = Artifact.open(rows[-1]["path"])
    cache_tool.remove(trained, last.path)
    alone = followup.train_followup(trained, "tiny", scramble="random", learning_rate=0.03, followup_seed=1, **QUICK)
    assert (alone.path, alone.manifest["weights"]) == (last.path, last.manifest["weights"])


def test_validation_images_are_never_trained_on_and_decide_the_choice(trained, monkeypatch):
    seen, step = set(), Learner.step
    monkeypatch.setattr(
        Learner, "step", lambda self, maps, *more: seen.update(maps.draw.rows) or step(self, maps, *more)
    )
    sweep = followup.train_followup(trained, "tiny", learning_rate=[1e-6, 0.02], validation=True)
    train = cache_tool.open_cache(cache_tool.extract(trained, "tiny")).train
    held = sorted(set(range(60)) - seen)
    assert np.bincount(train.labels[held]).tolist() == [4, 4, 4]
    for row in sweep.rows:
        predicted = followup.load(row["path"]).followup(torch.stack([train[n][0] for n in held])).argmax(1)
        assert row["validation_accuracy"] == pytest.approx(np.mean(predicted.numpy() == train.labels[held]))
    chosen, other = sorted(sweep.summary["means"], key=lambda row: not row["chosen"])
    assert chosen["validation_accuracy"] >= other["validation_accuracy"] and not other["chosen"]


class Brittle(nn.Linear):
    def forward(self, maps):
        return super().forward(maps.mean((2, 3))) * (torch.inf if self.weight.abs().max() > 2 else 1)


def test_a_member_that_diverges_costs_the_others_nothing(trained):
    with pytest.raises(CachetoolError, match=r"Brittle epochs2 lr100\.0 is no longer finite"):
        followup.train_followup(trained, "tiny", network=Brittle, learning_rate="100,0.001", **QUICK)
    assert ["lr0.001" in folder.name for folder in trained.folders("followups") if "Brittle" in folder.name] == [True]


def test_adamw_warms_up_and_resumes_to_the_same_weights(trained, monkeypatch):
    rates, step = [], Learner.step

    def until_the_tenth(self, maps, labels, rate):
        rates.append(rate)
        if len(rates) == 10:
            raise KeyboardInterrupt
        step(self, maps, labels, rate)

    whole = followup.train_followup(trained, "tiny", optimizer="adamw")
    cache_tool.remove(trained, whole.path)
    monkeypatch.setattr(Learner, "step", until_the_tenth)
    with pytest.raises(KeyboardInterrupt):
        followup.train_followup(trained, "tiny", optimizer="adamw")
    assert followup.train_followup(trained, "tiny", optimizer="adamw").manifest["weights"] == whole.manifest["weights"]
    assert rates[:5] == pytest.approx([0.00025, 0.0005, 0.00075, 0.001, 0.001])


def test_defaults_are_the_recipes_unless_it_gives_few_steps():
    paper = PRESETS["paper"].schedule
    assert followup_training(paper, 30_000, 0).schedule == paper
    few = followup_training(make_recipe("small", epochs=4).schedule, 280, 0).schedule
    assert (few.batch, few.epochs) == (16, 20)


@pytest.mark.parametrize(
    ("losses", "level"),
    [
        ([2.0, 1.6, 1.4], False),
        (np.linspace(2, 0.5, 20), False),
        ([2.0], False),
        ([2.2, 2.0, 1.8, 1.75, 1.76, 1.74], True),  # It has learned the little that its input holds.
        (2 * 0.5 ** np.arange(15), True),
    ],
)
def test_a_followup_is_fitted_once_its_loss_has_levelled_off_however_high(losses, level):
    assert levelled_off([{"loss": loss} for loss in losses]) == level


def test_a_followup_that_has_not_fitted_is_flagged_once_wherever_it_is_compared(trained):
    assert followup.train_followup(trained, "tiny", optimizer="adamw", epochs=40).summary["notes"] == []
    idle = {"erf": 11, "epochs": 1, "learning_rate": 1e-6}
    for result in (
        followup.ablate(trained, "tiny", conditions="base,spatial", **idle),
        followup.train_followup(trained, "tiny", followup_seeds=2, **idle),
        analysis.classes(trained, "tiny", **idle),
        analysis.rsa(trained, "tiny", **idle),
        analysis.mirc(trained, "tiny", models="spatial", limit=2, max_boxes=50, **idle),
    ):
        assert "Not fitted" in result.summary["notes"][-1] and "erf11 spatial" in result.summary["notes"][-1]
        assert sum("Not fitted" in exhibit["caption"] for exhibit in result.read_json("exhibits.json")) == 1
    words = ["--erf", 11, "--epochs", 1, "--learning-rate", 1e-6, "--conditions", "base,spatial"]
    assert run(trained, "ablate", "--dataset", "tiny", *words).stdout.count("†") == 3


def test_an_ablation_over_followup_seeds_has_one_base(trained):
    result = followup.ablate(trained, "tiny", erf=11, conditions="base,orderless,spatial", followup_seeds=2, **QUICK)
    assert [row["followup_seed"] for row in result.rows if row["condition"] == "orderless"] == [0, 1]
    assert [(row["condition"], row["minus"]) for row in result.summary["differences"]][-1] == ("orderless", "spatial")
    assert len(trained.folders("bases")) == 1


def test_an_orderless_network_reads_the_intact_ones_vectors_in_a_new_order_for_each_image(trained):
    read = Shuffle(2, 0)(torch.arange(36.0).view(1, 1, 6, 6).repeat(20, 1, 1, 1))[..., ::2, ::2].flatten(1)
    assert (read.sort(1).values == torch.arange(36).view(6, 6)[::2, ::2].flatten()).all()
    assert len(read.unique(dim=0)) == 20
    model = followup.load(followup.train_followup(trained, "tiny", scramble="random", **QUICK))
    assert isinstance(model.followup.permute, Shuffle) and model(torch.rand(2, 3, 32, 32)).shape == (2, 3)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (followup.train_followup, {"learning_rate": "0.1,fast"}, "`learning_rate` must be a number"),
        (followup.train_followup, {"weight_decay": float("nan")}, "`weight_decay` must be"),
        (followup.train_followup, {"optimizer": "adam"}, "Did you mean adamw"),
        (followup.train_followup, {"batch": 1}, "`batch` must be"),
        (followup.train_followup, {"followup_seed": 1, "followup_seeds": 2}, "not both"),
        (followup.train_followup, {"followup_seeds": 100, "permutation_seeds": 100}, "the limit is 1,000"),
        (followup.ablate, {"learning_rate": [0.1, 0.2]}, "takes one value here"),
        (cache_tool.train, {"epochs": 3}, "'epochs' is not known"),
    ],
)
def test_a_bad_setting_is_refused_by_name(finished, command, options, message):
    with pytest.raises(InputError, match=message):
        command(finished, "tiny", **options)
