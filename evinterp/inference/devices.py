"""Where to compute, at what precision, and how a device says that it is full."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.nn import functional as F

from evinterp.errors import EvinterpError

# Only CUDA's own allocator raises torch.OutOfMemoryError. MPS, cuBLAS, cuDNN and the CPU raise a RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED|DefaultCPUAllocator|Invalid buffer size")


class DeviceChoice(NamedTuple):
    device: torch.device
    notes: list[str]


def choose_device(name: str) -> DeviceChoice:
    """`auto` is a GPU that proves to work, or else the CPU."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise EvinterpError(f"--device {name}: unknown; use auto, cpu, cuda, cuda:N or mps")
    kind = name
    if name == "auto":
        kind = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if kind == "cuda":  # torchrun gives each process its own GPU
        kind = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    device = torch.device(kind)
    no_cuda = device.type == "cuda" and device.index >= torch.cuda.device_count()
    if no_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise EvinterpError(f"--device {name}: PyTorch finds no such device here; use --device cpu")
    try:  # PyTorch lists cards that it has no kernels for
        probe = torch.ones(1, 1, 3, 3, device=device)
        F.conv2d(probe, probe).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if name != "auto":
            raise EvinterpError(f"--device {name}: PyTorch cannot use it ({cause}); use --device cpu") from error
        return DeviceChoice(torch.device("cpu"), [f"running on the CPU, since PyTorch cannot use {device} ({cause})"])
    return DeviceChoice(device, [])


def pick_device(name: str) -> torch.device:
    return choose_device(name).device


def is_bfloat16_cpu(device: torch.device) -> bool:
    """Such a CPU convolves twice as fast in bfloat16 as in float32."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def precision(device: torch.device, training: bool = False) -> torch.autocast:
    """Products take 16 bits on CUDA, and in training on a CPU that has bfloat16.

    Drawing takes float16, for its finer steps. Training needs bfloat16's range, and does without on cards that lack it.
    """
    if device.type == "cuda":
        halved = not training or torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        halved = training and is_bfloat16_cpu(device)
    return torch.autocast(device.type, torch.bfloat16 if training else torch.float16, enabled=halved)


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def reporting_memory(remedy: str = "use smaller frames") -> Iterator[None]:
    """Turns a full device into one line. Also a decorator."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if "CPUAllocator" in str(error):
            raise EvinterpError(f"out of memory; close other programs, or {remedy}") from None
        raise EvinterpError(f"the GPU is out of memory; free some, {remedy}, or pass --device cpu") from None
