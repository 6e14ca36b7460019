import shutil
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
import zarr
from PIL import Image
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform
from torch import nn

import analysis
import cache_tool
import followup
from analysis.methods.rsa import activations
from analysis.methods.rsa.summary import class_contrast, embed
from analysis.reporting.reproducing import command_for
from benchmarks.textbook import textbook_base
from cache_tool import InputError
from cache_tool.models.loop import run
from tests.kit import TINY, centre_crops, placed, rsatoolbox

FORWARD = 1e-4  # Two float32 forward passes differ by rounding, and a softmax amplifies that.


def stored(artifact):
    group = zarr.open_group(artifact.path / "rdms.zarr", mode="r")
    keys = zip(group["source"][:].tolist(), group["layer"][:].tolist(), strict=True)
    return dict(zip(keys, group["rdms"][:], strict=True)), group["image"][:].tolist()


@torch.no_grad()
def plain_rdms(base, erf, images):
    """The textbook network's ten units, GAP and softmax, through scipy."""
    network = textbook_base(erf, 3, 0.125).eval()
    network.load_state_dict(
        dict(zip(network.state_dict(), cache_tool.load_base(base).state_dict().values(), strict=True))
    )
    outputs = [network[:end](images) for end in range(4, 14)] + [
        network[:-1](images),
        network(images).double().softmax(1),
    ]
    return np.stack([squareform(pdist(output.flatten(1).double(), "correlation")) for output in outputs])


@pytest.mark.parametrize("buffer", [10**9, 0])
def test_every_layers_rdm_is_scipys_averaged_over_seeds(trained, images, monkeypatch, buffer):
    monkeypatch.setattr("analysis.methods.rsa.activations.BUFFER_BYTES", buffer)
    rdms, names = stored(analysis.rsa(trained, "tiny", erf=11, seeds=2, followups=False, sample_classes=2, per_class=4))
    assert (len(names), len({name.split("/")[0] for name in names})) == (8, 2)
    by_seed = [plain_rdms(cache_tool.train(trained, "tiny", seed=n), 11, centre_crops(images, names)) for n in (0, 1)]
    np.testing.assert_allclose(list(rdms.values()), np.mean(by_seed, 0), atol=FORWARD)


def test_r_squared_with_and_without_followups_and_the_class_comparison(workspace, tmp_path):
    images = tmp_path / "images"
    cache_tool.add_data(workspace, "placed", placed(images), **TINY | {"epochs": 8})
    analysis.rsa(workspace, "placed", erf=11)
    kept = {folder: folder.stat().st_ino for folder in workspace.folders("rdms")}
    result = analysis.rsa(workspace, "placed", erf="11,47", min_f1=0.1)
    assert all(folder.stat().st_ino == inode for folder, inode in kept.items())
    rdms, names = stored(result)
    softmax = (
        followup.load(followup.train_followup(workspace, "placed"))(centre_crops(images, names))
        .detach()
        .double()
        .softmax(1)
    )
    np.testing.assert_allclose(
        rdms["erf11", "followup-softmax"], squareform(pdist(softmax, "correlation")), atol=FORWARD
    )
    for row in result.rows:
        pair = rdms[row["source"], "followup-" * row["followup"] + row["layer"]], rdms["erf47", row["layer"]]
        assert row["r2"] == pytest.approx(np.corrcoef(*map(squareform, pair))[0, 1] ** 2, abs=1e-5)
    assert result.rows[1]["change_percent"] == pytest.approx(100 * (result.rows[1]["r2"] / result.rows[0]["r2"] - 1))
    assert len((result.path / "contrast.csv").read_text().splitlines()) == 201
    second = zarr.open_array(result.path / "second-order.zarr/rdms", mode="r")[0]
    vectors = [squareform(values) for key, values in rdms.items() if "followup" not in key[1]]
    np.testing.assert_allclose(second, squareform(pdist(vectors, "correlation")), atol=1e-5)


def test_own_stimuli_are_scored_against_named_subjects_and_export_with_labels(trained, images, tmp_path):
    names = [f"{label}é{n}.png" for label in ("across", "down") for n in range(4)]
    (tmp_path / "stimuli").mkdir()
    for name in names:
        shutil.copy(images / name.replace("é", "/0"), tmp_path / "stimuli" / name)
    truth = plain_rdms(cache_tool.train(trained, "tiny"), 11, centre_crops(tmp_path / "stimuli", names[::-1]))[4]
    files = [tmp_path / f"subject{n}.csv" for n in (1, 2)]
    for scale, file in enumerate(files, 1):
        np.savetxt(file, scale * truth, delimiter=",", header=",".join(names[::-1]), comments="")
    options = {"erf": 11, "stimuli": tmp_path / "stimuli", "followups": False, "method": "pearson"}
    result = analysis.rsa(trained, "tiny", reference=files, **options)
    best = max(result.summary["scores"], key=lambda row: row["score"])
    assert (best["layer"], best["score"]) == ("unit5", pytest.approx(1))
    assert result.summary["noise_ceiling"] == pytest.approx([1, 1])
    exported = rsatoolbox.rdm.load_rdm(str(result.path / "rdms.h5"))
    assert exported.pattern_descriptors["image"] == names
    np.testing.assert_allclose(exported.subset("layer", "unit5").get_matrices()[0], truth[::-1, ::-1], atol=1e-5)
    (tmp_path / "stimuli" / names[0]).rename(tmp_path / "stimuli/other.png")
    with pytest.raises(InputError, match="do not match"):
        analysis.rsa(trained, "tiny", reference=files, **options | {"erf": 95})
    assert len(trained.folders("bases")) == 1


def small_classifier():
    torch.manual_seed(0)
    convolutions = {"early": nn.Conv2d(3, 6, 4, 4), "late": nn.Conv2d(6, 5, 2, 2)}
    return nn.Sequential(OrderedDict(**convolutions, flat=nn.Flatten(), head=nn.Linear(80, 4))).eval()


def scipy_rdm(values):
    return squareform(pdist(values.detach().flatten(1).double(), "correlation"))


def test_a_tensor_keeps_its_order_a_folder_has_its_natural_one_and_both_give_the_networks_own_rdms(workspace, tmp_path):
    network, pixels = small_classifier(), np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    pixels[7], pixels[11] = 255, pixels[2]
    (tmp_path / "own").mkdir()
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / f"own/img{number}.png")
    inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    maps = network[:2](inputs)
    expected = {"map": maps, "grid2": nn.functional.adaptive_avg_pool2d(maps, 2), "gap": maps.mean((2, 3))}
    expected["softmax"] = network(inputs).softmax(1)
    options = {"backbone": network, "layer": "late", "size": 32, "fit": "squash", "mean": 0, "std": 1}
    from_tensor = analysis.rsa(workspace, stimuli=inputs, reference=scipy_rdm(maps), **options)
    from_folder = analysis.rsa(workspace, stimuli=tmp_path / "own", **options)
    assert from_tensor.rows[0]["score"] == pytest.approx(1, abs=1e-3)
    for result, name in ((from_tensor, "{}"), (from_folder, "img{}.png")):
        rdms, names = stored(result)
        assert names == list(map(name.format, range(12))) and [layer for _, layer in rdms] == list(expected)
        np.testing.assert_allclose(list(rdms.values()), list(map(scipy_rdm, expected.values())), atol=FORWARD)
        notes = " ".join(result.notes)
        assert f"blank (1): {names[7]}" in notes and f"{names[2]} = {names[11]}" in notes
    assert "--stimuli own" in command_for(from_folder) and "class" not in command_for(from_folder)
    with pytest.raises(InputError, match=r"All the stimuli reach .* the same.*blank \(4\)"):
        analysis.rsa(workspace, stimuli=torch.ones(4, 3, 32, 32), **options)


def test_a_backbones_layers_and_their_classifiers_share_one_pass(trained, images, monkeypatch):
    passes, network = [], small_classifier()
    monkeypatch.setattr(activations, "run", lambda *given: passes.append(given) or run(*given))
    options = {"backbone": network, "size": 32, "mean": 0, "std": 1, "epochs": 1}
    rdms, names = stored(analysis.rsa(trained, "tiny", layer="early,late", per_class=3, min_f1=1, **options))
    assert len(passes) == 1
    model = followup.load(followup.train_followup(trained, "tiny", layer="late", **options), backbone=network)
    inputs = torch.stack([model.transform(images / name) for name in names])
    late, embeddings = {layer: rdm for (source, layer), rdm in rdms.items() if source.endswith("late")}, []
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    last.register_forward_pre_hook(lambda _, given: embeddings.append(given[0]))
    maps, softmax = network[:2](inputs), model(inputs).softmax(1)
    expected = {"map": maps, "gap": maps.mean((2, 3)), "followup-gap": embeddings[0], "followup-softmax": softmax}
    for layer, values in expected.items():
        np.testing.assert_allclose(late[layer], scipy_rdm(values), atol=10 * FORWARD)


def test_a_base_scales_16_bit_stimuli_as_its_dataset_did(workspace, tmp_path):
    rng = np.random.default_rng(0)
    for folder, brightest in (("deep/a", 4000), ("deep/b", 4000), ("dim", 1000)):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(6):
            Image.fromarray(rng.integers(0, brightest, (40, 40), np.uint16)).save(tmp_path / folder / f"{number}.png")
    cache_tool.add_data(workspace, "deep", tmp_path / "deep", **TINY | {"epochs": 1})
    rdms, names = stored(analysis.rsa(workspace, "deep", erf=11, stimuli=tmp_path / "dim", followups=False))
    base = cache_tool.load_base(cache_tool.train(workspace, "deep"))
    maps = base.forward_features(torch.stack([base.transform(tmp_path / "dim" / name) for name in names]))
    np.testing.assert_allclose(rdms["erf11", "unit10"], scipy_rdm(maps), rtol=0.01, atol=1e-6)


def test_without_h5py_only_the_hdf5_files_are_missing(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    options = {"erf": 11, "followups": False, "per_class": 2}
    savemat(tmp_path / "old.mat", {"rdm": squareform(np.arange(1.0, 16))})
    result = analysis.rsa(trained, "tiny", reference=tmp_path / "old.mat", **options)
    assert result.summary["scores"] and not (result.path / "rdms.h5").exists()
    assert "rdms.h5 was not written" in result.notes[-1]
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3".ljust(512) + b"\x89HDF\r\n\x1a\n")
    with pytest.raises(InputError, match=r"new\.mat.*pip install h5py"):
        analysis.rsa(trained, "tiny", reference=tmp_path / "new.mat", **options)


def test_mds_recovers_a_plane():
    distances = pdist(np.random.default_rng(0).normal(size=(9, 2)))
    np.testing.assert_allclose(pdist(embed(squareform(distances))), distances, atol=1e-6)


def test_the_class_comparison_finds_the_group_on_which_models_disagree():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(80, 30))
    narrow = np.concatenate([rng.normal(size=(40, 30)), wide[40:]])
    stimuli = [{"group": ("sensitive", "insensitive")[n // 40], "class": n // 20} for n in range(80)]
    rows = class_contrast(analysis.rdm(narrow), analysis.rdm(wide), stimuli)
    assert len({row["difference"] for row in rows}) == 100 and max(row["difference"] for row in rows) < -0.9


def test_a_group_whose_distances_do_not_vary_has_no_contrast_and_raises_nothing():
    narrow = np.random.default_rng(0).normal(size=(12, 4))
    confident = np.repeat(np.eye(4)[:2], 6, 0)
    stimuli = [{"group": ("sensitive", "insensitive")[n // 6], "class": n // 6} for n in range(12)]
    assert class_contrast(analysis.rdm(narrow), analysis.rdm(confident), stimuli) == []


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("pretrained", {"epochs": 3, "batch": 8, "optimizer": "sgd", "weight_decay": 0, "seed": 0, "seeds": 2}),
        ("pretrained", {"sample_classes": 50, "per_class": 8, "method": "spearman", "only": "IT", "subjects": "all"}),
        ("base", {"values": "similarities", "numbers": "names", "min_f1": 0.5, "permutation_seed": 1}),
        ("no follow-ups", {"epochs": 3, "learning_rate": 0.1, "followup_seed": 0, "min_f1": 0.5}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(trained, images, setting, options):
    given = {
        "pretrained": {"backbone": "timm:resnet18", "stimuli": images / "down"},
        "base": {"erf": 11},
        "no follow-ups": {"erf": "11,23", "followups": False},
    }[setting]
    for name, value in options.items():
        with pytest.raises(InputError, match=f"^`{name}` "):
            analysis.rsa(trained, "tiny", **given, **{name: value})
