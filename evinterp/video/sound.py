"""The output's sound track: the input's, from the first frame used, stretched to the output's length."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from evinterp.media import SAMPLE_RATE, SoundSource
from evinterp.video.stretching import Tempo, stretched

# AVI cannot hide an encoder's priming samples, and would delay the pictures by a frame for them.
_CODECS = {"webm": "libopus", "avi": "pcm_s16le"}


@dataclass(frozen=True)
class Sound:
    source: SoundSource
    start_s: float  # on the frames' clock
    tempo: Tempo


class SoundTrack:
    def __init__(self, sound: Sound, container: av.container.OutputContainer) -> None:
        codec = _CODECS.get(container.format.name, "aac")
        stream = container.add_stream(codec, SAMPLE_RATE, layout=sound.source.layout)
        assert isinstance(stream, av.AudioStream)
        self._container, self._stream, self._layout, self._written = container, stream, sound.source.layout, 0
        blocks = sound.source.read(sound.start_s)
        self._blocks = blocks if sound.tempo == 1 else stretched(blocks, sound.tempo)
        self._left = np.empty((0, 0), np.float32)

    def write_until(self, seconds: float) -> None:
        while (missing := round(seconds * SAMPLE_RATE) - self._written) > 0:
            block = self._left if self._left.size else next(self._blocks)
            block, self._left = block[:, :missing], block[:, missing:]
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), "fltp", self._layout)
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, self._written, Fraction(1, SAMPLE_RATE)
            self._written += frame.samples
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
