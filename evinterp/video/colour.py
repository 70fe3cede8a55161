"""Conversion between a codec's pixels and RGB arrays, with the same matrix and range both ways."""

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from evinterp.media import DisplayInfo

BT709, BT601 = 1, 6
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
# FFmpeg's default rounding is a level too dark. These flags cure that, but corrupt packed 16-bit RGB.
_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def is_grey(format: av.VideoFormat) -> bool:
    return format.name.startswith(("gray", "ya", "mono"))


def is_deep(format: av.VideoFormat) -> bool:
    return format.components[0].bits > 8


def may_have_alpha(format: av.VideoFormat) -> bool:
    return format.has_palette or any(component.is_alpha for component in format.components)


def matrix_of(frame: av.VideoFrame) -> int:
    """Untagged video is taken as players take it: BT.709 above standard definition."""
    if frame.colorspace in _MATRICES:
        return int(frame.colorspace)
    if frame.format.is_rgb or is_grey(frame.format):
        return BT709
    return BT709 if frame.width >= 1280 or frame.height > 576 else BT601


def _is_full_range(frame: av.VideoFrame) -> bool:
    tagged = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    return tagged and not frame.format.is_rgb and not is_grey(frame.format)


def _array_format(channels: int, deep: bool) -> str:
    return {1: ("gray", "gray16le"), 3: ("rgb24", "gbrp16le"), 4: ("rgba", "gbrap16le")}[channels][deep]


class Converter:
    """Keeps FFmpeg's tables from one frame to the next."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def to_array(self, frame: av.VideoFrame, like: av.VideoFrame, alpha: bool = False) -> np.ndarray:
        """[height, width, channel], in the size and depth of `like` should a stream change midway."""
        grey, matrix = is_grey(like.format), _MATRICES[matrix_of(frame)]
        limited = frame.color_range == ColorRange.MPEG if grey else not (frame.format.is_rgb or _is_full_range(frame))
        converted = self._reformatter.reformat(
            frame,
            like.width,
            like.height,
            _array_format(4 if alpha else 1 if grey else 3, is_deep(like.format)),
            src_colorspace=matrix,
            dst_colorspace=matrix,
            interpolation=_ACCURATE,
            src_color_range=ColorRange.MPEG if limited else ColorRange.JPEG,
            dst_color_range=ColorRange.JPEG,
        )
        image: np.ndarray = converted.to_ndarray().reshape(like.height, like.width, -1)
        if alpha and is_deep(like.format):  # FFmpeg pads alpha with zero bits, which leaves nothing quite opaque
            image[..., 3] |= image[..., 3] >> frame.format.components[-1].bits
        return image

    def to_frame(self, image: np.ndarray, format: av.VideoFormat, display: DisplayInfo) -> av.VideoFrame:
        grey = image.shape[2] == 1
        if grey and not is_grey(format):
            image, grey = image.repeat(3, 2), False
        source = av.VideoFrame.from_ndarray(
            image[..., 0] if grey else image, _array_format(image.shape[2], image.dtype == np.uint16)
        )
        return self._reformatter.reformat(
            source,
            format=format.name,
            src_colorspace=_MATRICES[display.matrix],
            dst_colorspace=_MATRICES[display.matrix],
            interpolation=Interpolation.BILINEAR | Interpolation.ACCURATE_RND,
            src_color_range=ColorRange.JPEG,
            dst_color_range=output_range(format),
        )


def output_range(format: av.VideoFormat) -> ColorRange:
    """YUV is written in limited range, which every player shows alike."""
    return ColorRange.JPEG if format.is_rgb or is_grey(format) else ColorRange.MPEG
