import json
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from evinterp.checkpoints import NETWORKS, SHIPPED, find_weights, load_network, new_network
from evinterp.models.layers import Trunk, inherit
from tests.conftest import CPU

# What format 1 lacked: whole stages, and the last so many inputs of some layers.
ADDED_STAGES = ("lock", "fusion")
ADDED_INPUTS = {
    "synthesis.trunk.entry.weight": 1,
    "synthesis.trunk.context.weight": 3,
    **dict.fromkeys([f"{stage}.trunk.context.weight" for stage in ("coarse", "fine.0", "fine.1")], 9),
}


def randomised(network):
    torch.manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network


def test_a_grown_network_computes_the_same():
    small, large = randomised(Trunk(3, 8, 1, 2, stride=2, context=2)), Trunk(4, 12, 3, 3, stride=2, context=3)
    inherit(large, small.state_dict())
    inputs, context = torch.randn(2, 4, 16, 16), torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(large([inputs], [context])[:, :2], small([inputs[:, :3]], [context[:, :2]]))
    with pytest.raises(ValueError, match="no room"):
        inherit(small, large.state_dict())


def test_constant_inputs_count_as_whole_planes():
    trunk, image, constants = randomised(Trunk(3, 8, 1, 2, stride=2)), torch.randn(2, 1, 8, 8), torch.randn(2, 2, 1, 1)
    torch.testing.assert_close(trunk([image, constants]), trunk([image, constants.expand(-1, -1, 8, 8)]))


@pytest.mark.parametrize("name", ["slowmo", "deblur"])
def test_format_1_opens_whole(name):
    network = randomised(new_network(name))
    stored = {
        key: value[:, : -ADDED_INPUTS[key]].contiguous() if key in ADDED_INPUTS else value
        for key, value in network.state_dict().items()
        if not key.startswith(ADDED_STAGES)
    }
    config = {
        key: size for key, size in asdict(network.config).items() if not key.startswith((*ADDED_STAGES, "flow_l"))
    }
    header = {"format": 1, "network": name, "config": config, "history": []}
    save_file(stored, "old.safetensors", {"evinterp": json.dumps(header)})
    for key, value in load_network(find_weights(name, [Path("old.safetensors")]), CPU).state_dict().items():
        if key in stored:
            assert torch.equal(value[tuple(map(slice, stored[key].shape))], stored[key])
            assert value.count_nonzero() == stored[key].count_nonzero()
        elif "readout" in key:
            assert not value.any()


@pytest.mark.parametrize("name", NETWORKS)
def test_shipped_weights_load_and_are_small(name):
    path = SHIPPED / f"{name}.safetensors"
    assert isinstance(load_network(path, CPU), NETWORKS[name][0]) and path.stat().st_size < 10e6
