"""The steps that bring a weight file of any earlier format to the current one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor
from torch.nn import functional as F


@dataclass
class StoredNetwork:
    name: str
    sizes: dict[str, int]
    tensors: dict[str, Tensor]
    idle_stages: set[str] = field(default_factory=set)  # added since; newly made, they change nothing

    def add_inputs(self, layer: str, count: int) -> None:
        """Appends input channels that the layer ignores."""
        self.tensors[layer] = F.pad(self.tensors[layer], (0, 0, 0, 0, 0, count))

    def add_outputs(self, layer: str, count: int) -> None:
        """Appends output channels that are zero."""
        for key in (f"{layer}.weight", f"{layer}.bias"):
            self.tensors[key] = F.pad(self.tensors[key].movedim(0, -1), (0, count)).movedim(-1, 0)


def _add_event_lock_and_fusion(stored: StoredNetwork) -> None:
    if stored.name == "slowmo":
        stored.sizes |= {"flow_levels": 2, "lock_width": 24, "lock_pairs": 1}
        stored.idle_stages.add("lock")
        stored.add_inputs("synthesis.trunk.entry.weight", 1)
        stored.add_inputs("synthesis.trunk.context.weight", 3)
    elif stored.name == "deblur":
        stored.sizes |= {"fusion_width": 32, "fusion_pairs": 2}
        stored.idle_stages.add("fusion")
        for stage in ("coarse", "fine.0", "fine.1"):
            stored.add_inputs(f"{stage}.trunk.context.weight", 9)


def _add_adapter(stored: StoredNetwork) -> None:
    if stored.name == "slowmo":
        stored.sizes = {"flow_levels": 2} | stored.sizes | {"adapter_width": 32, "adapter_pairs": 0}


def current_size_name(name: str) -> str:
    return name.replace("_pairs", "_blocks").replace("path_", "trajectory_")


def _add_layers_and_rename(stored: StoredNetwork) -> None:
    stored.sizes = {current_size_name(name): size for name, size in stored.sizes.items()}
    stored.tensors = {
        re.sub(r"\.(first|second)\.", r".blocks.\1.", key).replace("path.", "trajectory."): value
        for key, value in stored.tensors.items()
    }
    if stored.name == "slowmo":
        stored.sizes |= {"matcher_width": 32, "layer_width": 32, "search_width": 16, "edge_width": 24}
        stored.sizes |= {"matcher_blocks": 0, "layer_blocks": 0, "search_blocks": 0, "edge_blocks": 0}
        stored.add_inputs("refiner.trunk.context.weight", 3)


def _add_chains(stored: StoredNetwork) -> None:
    if stored.name == "slowmo":
        stored.sizes |= {"chain_width": 32, "chain_blocks": 0}
    elif stored.name == "deblur":
        stored.add_inputs("motion.trunk.entry.weight", 2)
        _nest_gated_restorer(stored)


def _nest_gated_restorer(stored: StoredNetwork) -> None:
    stored.sizes["unet_blocks"] = 0
    stored.tensors = {re.sub(r"^(?!motion\.)", "restorer.", key): value for key, value in stored.tensors.items()}
    stored.idle_stages = {f"restorer.{stage}" for stage in stored.idle_stages}


def _widen_event_lock(stored: StoredNetwork) -> None:
    if stored.name == "slowmo" and "lock" not in stored.idle_stages:
        stored.add_inputs("lock.trunk.context.weight", 16)
        stored.add_outputs("lock.trunk.readout", 4)


_STEPS: tuple[Callable[[StoredNetwork], None], ...] = (
    _add_event_lock_and_fusion,
    _add_adapter,
    _add_layers_and_rename,
    _add_chains,
    _widen_event_lock,
)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(stored: StoredNetwork, version: int) -> None:
    for step in _STEPS[version - 1 :]:
        step(stored)
