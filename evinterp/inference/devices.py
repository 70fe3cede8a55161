"""Choosing where to compute."""

import os
import re

import torch

from evinterp.errors import EvinterpError


def pick_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise EvinterpError(f"--device {name}: unknown; use auto, cpu, cuda, cuda:N or mps")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda":  # torchrun gives each process its own GPU
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    device = torch.device(name)
    no_cuda = device.type == "cuda" and device.index >= torch.cuda.device_count()
    if no_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise EvinterpError(f"--device {name}: PyTorch finds no such device here; use --device cpu")
    return device
