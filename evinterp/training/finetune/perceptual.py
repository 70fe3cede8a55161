"""The perceptual distance of Super SloMo, which TimeReplayer adopts: VGG-16 features at conv4_3."""

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from evinterp.errors import EvinterpError

REPOSITORY = "timm/vgg16.tv_in1k"
_BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21)  # the convolutions' numbers in the checkpoint


class Perceptual:
    def __init__(self, tensors: dict[str, Tensor], device: torch.device) -> None:
        self._blocks = [
            [[tensors[f"features.{number}.{part}"].to(device) for part in ("weight", "bias")] for number in block]
            for block in _BLOCKS
        ]
        self._mean, self._spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=device).view(
            2, 3, 1, 1
        )

    @classmethod
    def download(cls, device: torch.device) -> "Perceptual":
        try:
            from huggingface_hub import hf_hub_download
        except ImportError as error:
            raise EvinterpError("--perceptual needs huggingface-hub; run `pip install huggingface-hub`") from error
        try:
            path = hf_hub_download(REPOSITORY, "model.safetensors")
        except Exception as error:  # the hub's errors share no base class
            raise EvinterpError(
                f"--perceptual: {REPOSITORY} could not be downloaded; check the network, or leave the option out"
            ) from error
        return cls(load_file(path), device)

    def _features(self, image: Tensor) -> Tensor:
        features = (image - self._mean) / self._spread
        for depth, block in enumerate(self._blocks):
            features = F.max_pool2d(features, 2) if depth else features
            for weight, bias in block:
                features = F.relu(F.conv2d(features, weight, bias, padding=1))
        return features

    def __call__(self, image: Tensor, truth: Tensor) -> Tensor:
        return F.mse_loss(self._features(image), self._features(truth))
