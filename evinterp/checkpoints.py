"""Weight files: safetensors that say which network they hold, how it is sized and how it was trained."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from evinterp.errors import EvinterpError
from evinterp.files import staged
from evinterp.models.deblurrer import Deblurrer, DeblurrerConfig
from evinterp.models.interpolator import Interpolator, InterpolatorConfig
from evinterp.models.layers import inherit
from evinterp.models.reconciler import Reconciler, ReconcilerConfig
from evinterp.models.shutter import ShutterConfig, ShutterReader

FORMAT_VERSION = 3
_STAGES_SINCE = {"lock": 2, "fusion": 2}
WIDEST, MOST_PAIRS = 512, 32
NETWORKS: dict[str, tuple[Any, Any]] = {
    "slowmo": (Interpolator, InterpolatorConfig),
    "deblur": (Deblurrer, DeblurrerConfig),
    "reconciler": (Reconciler, ReconcilerConfig),
    "shutter": (ShutterReader, ShutterConfig),
}

_PACKAGE = Path(__file__).parent
# A wheel holds the weights inside the package; a checkout, beside it.
SHIPPED = _PACKAGE / "weights" if (_PACKAGE / "weights").is_dir() else _PACKAGE.parent / "weights"


def check_network_name(name: str, allowed: Collection[str] = ("slowmo", "deblur")) -> None:
    if name not in allowed:
        raise EvinterpError(f"--model {name}: unknown; use {' or '.join(allowed)}")


def new_network(name: str, **config: int) -> Any:
    for key, value in config.items():
        if value not in (range(MOST_PAIRS + 1) if key.endswith("pairs") else range(1, WIDEST + 1)):
            raise ValueError(f"{key} out of range")
    network_class, config_class = NETWORKS[name]
    return network_class(config_class(**config))


def save_weights(path: Path, name: str, network: Any, history: list[dict[str, Any]]) -> None:
    header = {"format": FORMAT_VERSION, "network": name, "config": asdict(network.config), "history": history}
    tensors = {key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()}
    with staged(path) as draft:
        draft.write_bytes(save(tensors, {"evinterp": json.dumps(header)}))


def read_header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["evinterp"])
        known = header["format"] <= FORMAT_VERSION and header["network"] in NETWORKS
    except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
        raise EvinterpError(f"{path}: not an evinterp weight file; pass one that `evinterp train` wrote") from error
    if not known:
        raise EvinterpError(f"{path}: written by a newer evinterp; upgrade to use it")
    return dict(header)


def find_weights(name: str, given: Sequence[Path] = ()) -> Path:
    """The last of the given files that holds this network, or else the shipped one."""
    matching = [path for path in given if read_header(path)["network"] == name]
    return matching[-1] if matching else SHIPPED / f"{name}.safetensors"


def load_network(path: Path, device: torch.device) -> Any:
    header = read_header(path)
    try:
        tensors = load_file(path)
        network = new_network(header["network"], **header["config"])
        if header["format"] < FORMAT_VERSION:  # each format has only added stages and inputs, which start out idle
            absent = {key.partition(".")[0] for key in network.state_dict().keys() - tensors.keys()}
            if any(_STAGES_SINCE.get(stage, 1) <= header["format"] for stage in absent):
                raise KeyError(absent)
            inherit(network, tensors)
        else:
            network.load_state_dict(tensors)
    except (SafetensorError, RuntimeError, TypeError, KeyError, ValueError) as error:
        raise EvinterpError(
            f"{path}: the weights do not fit the network they name; copy or train them again"
        ) from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise EvinterpError(f"{path}: the weights are damaged; copy or train them again")
    return network.to(device, memory_format=torch.channels_last).eval()
