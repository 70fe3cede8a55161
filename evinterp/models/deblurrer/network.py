"""The deblurrer, after Argaw et al.: motion from blur, a sharp middle frame coarse to fine, then the other instants."""

from torch import Tensor, nn

from evinterp.models.deblurrer.config import DeblurrerConfig
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.gated import GatedRestorer
from evinterp.models.deblurrer.motion import MotionDecoder
from evinterp.models.deblurrer.restoration import Restoration
from evinterp.models.deblurrer.unrolled import UnrolledRestorer


class Deblurrer(nn.Module):
    def __init__(self, config: DeblurrerConfig) -> None:
        super().__init__()
        self.config = config
        self.motion = MotionDecoder(config.motion_width, config.motion_blocks)
        self.restorer = UnrolledRestorer(config) if config.unet_blocks else GatedRestorer(config)

    def forward(self, exposure: Exposure, trajectory: Tensor) -> Restoration:
        """The sharp frame at mid-exposure, from the trajectory that `self.motion` decoded."""
        return self.restorer(exposure, trajectory)

    def knot_corrections(self, exposure: Exposure, trajectory: Tensor, sharp: Tensor) -> Tensor:
        """What the luma at each knot has that the sharp frame, carried there, lacks."""
        return self.restorer.knot_corrections(exposure, trajectory, sharp)
