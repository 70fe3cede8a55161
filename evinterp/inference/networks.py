"""The weights and the device of a job."""

from collections.abc import Sequence
from functools import cached_property

import torch

from evinterp.files import PathLike, as_paths, check_input
from evinterp.inference.devices import choose_device, is_bfloat16_cpu, reporting_memory
from evinterp.inference.runtime import Runtime
from evinterp.models.checkpoints import (
    NETWORKS,
    RETIRED,
    Network,
    SomeNetwork,
    find_weights,
    load_network,
    network_name,
    read_header,
)
from evinterp.models.deblurrer.shutter import ShutterReader
from evinterp.models.layers import to_bfloat16

Weights = PathLike | Sequence[PathLike]


class Networks:
    """Making one checks both. Each network is loaded when it is first needed, and serves any number of clips."""

    def __init__(self, weights: Weights = (), device: str = "auto") -> None:
        self.files = as_paths(weights)
        for path in self.files:
            check_input(path)
        self.paths = {name: find_weights(name, self.files) for name in NETWORKS}
        self.device, self.notes = choose_device(device)
        retired = [path for path in self.files if read_header(path).network == RETIRED]
        self.notes += [f"{path} is not used, as `deblur` no longer has a {RETIRED}" for path in retired]
        self.runtime = Runtime(self.device)
        self._loaded: dict[str, Network] = {}

    @cached_property
    def shutter_reader(self) -> ShutterReader:
        """On the CPU: it is small, and its fits are differences of large sums that need all of float32."""
        network = load_network(self.paths["shutter"], torch.device("cpu"))
        assert isinstance(network, ShutterReader)
        return network

    def as_stored(self, kind: type[SomeNetwork]) -> SomeNetwork:
        """A copy of its own at full precision, as training needs."""
        with reporting_memory():
            network = load_network(self.paths[network_name(kind)], self.device)
        assert isinstance(network, kind)
        return network

    def load(self, kind: type[SomeNetwork]) -> SomeNetwork:
        """For drawing."""
        name = network_name(kind)
        if name not in self._loaded:
            self._loaded[name] = self.as_stored(kind)
            if is_bfloat16_cpu(self.device):
                to_bfloat16(self._loaded[name])
        network = self._loaded[name]
        assert isinstance(network, kind)
        return network
