import json
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from evinterp.errors import EvinterpError
from evinterp.models.checkpoints import (
    NETWORKS,
    SHIPPED,
    find_weights,
    load_network,
    new_network,
    read_header,
    save_weights,
)
from evinterp.models.layers import Trunk, inherit
from evinterp.training.averaging import average_weights
from tests.conftest import CPU

# What each format added: whole stages, the last so many inputs of some layers, and sizes.
ADDED_STAGES = {"lock": 2, "fusion": 2}
ADDED_INPUTS = [
    (2, "synthesis.trunk.entry.weight", 1),
    *((2, f"{stage}.trunk.context.weight", 9) for stage in ("coarse", "fine.0", "fine.1")),
    (2, "synthesis.trunk.context.weight", 3),
    (4, "refiner.trunk.context.weight", 3),
    (5, "motion.trunk.entry.weight", 2),
    (6, "lock.trunk.context.weight", 16),
]
ADDED_OUTPUTS = {"lock.trunk.readout.weight": 4, "lock.trunk.readout.bias": 4}  # in format 6
OPTIONAL_STAGES = dict.fromkeys(("matcher", "layer", "search", "edge"), 4) | {"chain": 5}
ADDED_SIZES = ADDED_STAGES | {"flow_levels": 2, "adapter": 3, "unet": 5} | OPTIONAL_STAGES


def with_old_names(values):
    renamed = {key.replace("trajectory", "path").replace("_blocks", "_pairs"): value for key, value in values.items()}
    return {key.replace(".blocks.", "."): value for key, value in renamed.items()}


def unnested(network):
    return {key.removeprefix("restorer."): value for key, value in network.state_dict().items()}


def save_old(name, version, leave_out=None, narrow=None):
    """Writes old.safetensors as that version would have, and gives its tensors."""

    def known(key, additions):
        return not any(key.startswith(start) and since > version for start, since in additions.items())

    absent = {f"{stage}_blocks": 0 for stage in (OPTIONAL_STAGES if name == "slowmo" else ["unet"])}
    network, stored = randomised(new_network(name, **absent)), {}
    for key, value in unnested(network).items():
        added = sum(count for since, layer, count in ADDED_INPUTS if layer == key and since > version)
        if known(key, ADDED_STAGES) and key != leave_out:
            stored[key] = value[:, :-added].contiguous() if added else value[: len(value) - ADDED_OUTPUTS.get(key, 0)]
    config = {key: size for key, size in asdict(network.config).items() if known(key, ADDED_SIZES)}
    if narrow:
        stored[narrow] = stored[narrow][:-1].contiguous()
    header = {"format": version, "network": name, "config": with_old_names(config), "history": []}
    save_file(with_old_names(stored), "old.safetensors", {"evinterp": json.dumps(header)})
    return stored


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
@pytest.mark.parametrize("version", [1, 2, 3])
def test_earlier_formats_open_whole(name, version):
    stored = save_old(name, version)
    for key, value in unnested(load_network(find_weights(name, [Path("old.safetensors")]), CPU)).items():
        if key in stored:
            assert torch.equal(value[tuple(map(slice, stored[key].shape))], stored[key])
            assert value.count_nonzero() == stored[key].count_nonzero()
        elif "readout" in key:
            assert not value.any()


@pytest.mark.parametrize("name", NETWORKS)
def test_shipped_weights_load_and_are_small(name):
    path = SHIPPED / f"{name}.safetensors"
    assert isinstance(load_network(path, CPU), NETWORKS[name]) and path.stat().st_size < 10e6
    assert load_network(path, CPU).config == new_network(name).config


@pytest.mark.parametrize("version, lost", [(1, "refiner.trunk.entry.bias"), (2, "lock.trunk.entry.bias")])
def test_an_earlier_file_that_lacks_a_tensor_is_refused(version, lost):
    save_old("slowmo", version, leave_out=lost)
    with pytest.raises(EvinterpError, match="do not fit"):
        load_network(Path("old.safetensors"), CPU)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("tensor", ["refiner.trunk.entry.bias", "synthesis.trunk.context.weight"])
def test_a_wrongly_shaped_tensor_is_refused(version, tensor):
    save_old("slowmo", version, narrow=tensor)
    with pytest.raises(EvinterpError, match="do not fit"):
        load_network(Path("old.safetensors"), CPU)


def test_averaged_weights_lie_halfway():
    for name, value in ("a", 1), ("b", 3):
        network = new_network("shutter")
        torch.nn.init.constant_(network.prior, value)
        save_weights(Path(name), network, [{"steps": value}])
    average_weights(Path("a"), Path("b"), Path("mean"))
    assert load_network(Path("mean"), CPU).prior.eq(2).all() and read_header(Path("mean")).history == [{"steps": 3}]
