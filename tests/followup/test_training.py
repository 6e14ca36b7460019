import numpy as np
import pytest
import torch
from torch import nn

import cache_tool
import followup
from cache_tool import CachetoolError, InputError
from cache_tool.training.predictions import load_predictions
from tests.kit import centre_crops


@pytest.mark.parametrize("scramble", ["global", "local:2", "tiles:2", "file"])
def test_a_fixed_permutation_is_stored_and_applied_on_loading(trained, images, tmp_path, scramble):
    if scramble == "file":
        scramble = tmp_path / "turn.npy"
        np.save(scramble, np.rot90(np.arange(16).reshape(4, 4)))
    p = followup.permutation(scramble, (4, 4), seed=0)
    artifact = followup.train_followup(trained, "tiny", scramble=scramble)
    (tmp_path / "turn.npy").unlink(missing_ok=True)
    model = followup.load(artifact.path)
    crops = centre_crops(images, cache_tool.open_cache(trained.folders("caches")[0]).test.paths)
    maps = cache_tool.load_base(trained.folders("bases")[0]).forward_features(crops)
    torch.testing.assert_close(model(crops), model.followup.network(maps.flatten(2)[:, :, p].view(maps.shape)))
    assert (model(crops).argmax(1).numpy() == load_predictions(artifact)[0][0]).all()
    assert (np.load(artifact.path / "permutation.npy") == p).all() and (p != np.arange(16)).any()


def make_class(slope):
    class Mine(nn.Module):
        def __init__(self, channels, classes):
            super().__init__()
            self.drop, self.out = nn.Dropout(0.2), nn.Linear(16 * channels, classes)

        def forward(self, maps):
            assert maps.shape[1:] == (128, 4, 4)
            return self.out(self.drop(slope * maps.flatten(1)))

    return Mine


def test_a_users_module_gets_every_position_and_never_meets_its_older_self(trained):
    first = followup.train_followup(trained, "tiny", network=make_class(0.1))
    assert followup.train_followup(trained, "tiny", network=make_class(0.1)).manifest == first.manifest
    assert followup.train_followup(trained, "tiny", network=make_class(0.11)).path != first.path
    assert first.accuracy > 0.6
    assert followup.load(first, network=make_class(0.1))(torch.rand(2, 3, 32, 32)).shape == (2, 3)
    with pytest.raises(InputError, match="not the module"):
        followup.load(first, network=make_class(0.11))
    with pytest.raises(CachetoolError, match="Pass it as network="):
        followup.load(first)
    with pytest.raises(InputError, match=r"logits of shape \(4, 3\)"):
        followup.train_followup(trained, "tiny", network=nn.Conv2d(128, 3, 1))


def test_dropout_does_not_depend_on_company_and_a_given_module_is_left_untrained(trained):
    module = make_class(0.1)(128, 3)
    before = module.out.weight.clone()
    alone = followup.train_followup(trained, "tiny", network=module)
    cache_tool.remove(trained, alone.path)
    followup.ablate(trained, "tiny", erf=11, conditions="pointwise,spatial,scrambled", network=module)
    assert followup.train_followup(trained, "tiny", network=module).manifest["weights"] == alone.manifest["weights"]
    assert module.out.weight.equal(before)
