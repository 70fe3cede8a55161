"""Weight files: safetensors that say which network they hold, how it is sized and how it was trained."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from evinterp.errors import EvinterpError
from evinterp.models.deblurrer.config import DeblurrerConfig
from evinterp.models.deblurrer.mixer import Mixer, MixerConfig
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.deblurrer.shutter import ShutterConfig, ShutterReader
from evinterp.models.interpolator.network import Interpolator, InterpolatorConfig
from evinterp.models.migrations import FORMAT_VERSION, StoredNetwork, migrate

WIDEST, MOST_BLOCKS = 512, 32

Network = Interpolator | Deblurrer | Mixer | ShutterReader
SomeNetwork = TypeVar("SomeNetwork", bound=Network)
NETWORKS: dict[str, type[Network]] = {
    "slowmo": Interpolator,
    "deblur": Deblurrer,
    "mixer": Mixer,
    "shutter": ShutterReader,
}
_CONFIGS: dict[str, type] = {
    "slowmo": InterpolatorConfig,
    "deblur": DeblurrerConfig,
    "mixer": MixerConfig,
    "shutter": ShutterConfig,
}
RETIRED = "reconciler"  # its files are still accepted, and not used

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the weights inside the package; a checkout, beside it.
SHIPPED = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"


@dataclass(frozen=True)
class Header:
    format: int
    network: str
    config: dict[str, int]
    history: list[dict[str, Any]]  # JSON, an entry for each training run


def check_network_name(name: str, allowed: Collection[str] = ("slowmo", "deblur")) -> None:
    if name not in allowed:
        raise EvinterpError(f"--model {name}: unknown; use {' or '.join(allowed)}")


def network_name(kind: type) -> str:
    return next(name for name, each in NETWORKS.items() if each is kind)


def new_network(name: str, **sizes: int) -> Network:
    """Sizes that are not given are the shipped ones."""
    for key, value in sizes.items():
        if value not in (range(MOST_BLOCKS + 1) if key.endswith("blocks") else range(1, WIDEST + 1)):
            raise ValueError(f"{key} out of range")
    return NETWORKS[name](_CONFIGS[name](**sizes))


def save_weights(path: Path, network: Network, history: list[dict[str, Any]]) -> None:
    header = Header(FORMAT_VERSION, network_name(type(network)), asdict(network.config), history)
    tensors = {key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()}
    path.write_bytes(save(tensors, {"evinterp": json.dumps(asdict(header))}))


def read_header(path: Path) -> Header:
    try:
        with safe_open(path, "pt") as file:
            stated = json.loads((file.metadata() or {})["evinterp"])
        if stated["format"] > FORMAT_VERSION or stated["network"] not in (*NETWORKS, RETIRED):
            raise EvinterpError(f"{path}: written by a newer evinterp; upgrade to use it")
        if stated["format"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError("no such format")
        return Header(**stated)
    except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
        raise EvinterpError(f"{path}: not an evinterp weight file; pass one that `evinterp train` wrote") from error


def find_weights(name: str, given: Sequence[Path] = ()) -> Path:
    """The last of the given files that holds this network, or else the shipped one."""
    matching = [path for path in given if read_header(path).network == name]
    return matching[-1] if matching else SHIPPED / f"{name}.safetensors"


def load_network(path: Path, device: torch.device) -> Network:
    """Every size and every tensor must be there, in its exact shape, once the file is migrated."""
    header = read_header(path)
    try:
        stored = StoredNetwork(header.network, dict(header.config), load_file(path))
        migrate(stored, header.format)
        if stored.sizes.keys() != {size.name for size in fields(_CONFIGS[stored.name])}:
            raise KeyError("other sizes than the network has")
        network = new_network(stored.name, **stored.sizes)
        prefixes = tuple(f"{stage}." for stage in stored.idle_stages)
        idle = {key: value for key, value in network.state_dict().items() if key.startswith(prefixes)}
        network.load_state_dict(idle | stored.tensors)
    except (SafetensorError, RuntimeError, TypeError, KeyError, ValueError) as error:
        raise EvinterpError(
            f"{path}: the weights do not fit the network they name; copy or train them again"
        ) from error
    if not all(tensor.isfinite().all() for tensor in stored.tensors.values()):
        raise EvinterpError(f"{path}: the weights are damaged; copy or train them again")
    return placed(network, device).eval()


def placed(network: SomeNetwork, device: torch.device) -> SomeNetwork:
    """The network on a device, in the layout in which its convolutions are quickest."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
