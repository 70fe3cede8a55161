"""A video's sound, cut to the frames used and stretched to the output's length at its own pitch."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import av.filter

from evinterp.errors import reading
from evinterp.video.reader import open_container

SAMPLE_RATE = 48_000


@dataclass(frozen=True)
class Sound:
    path: Path
    start_s: float  # on the file's own clock
    tempo: float  # below 1 is slower


class SoundTrack:
    def __init__(self, sound: Sound, container: av.container.OutputContainer) -> None:
        self._container = container
        with open_container(sound.path) as source:
            channels = _track(source).codec_context.channels
        layout = "mono" if channels == 1 else "5.1" if channels == 6 else "stereo"
        codec = "libopus" if container.format.name == "webm" else "aac"
        stream = container.add_stream(codec, SAMPLE_RATE, layout=layout)
        assert isinstance(stream, av.AudioStream)
        self._stream, self._frames, self._samples = stream, _stretched(sound, layout), 0

    def write_until(self, seconds: float) -> None:
        while self._samples < seconds * SAMPLE_RATE and (frame := next(self._frames, None)):
            frame.pts, frame.time_base = self._samples, Fraction(1, SAMPLE_RATE)
            self._samples += frame.samples
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())


def _track(source: av.container.InputContainer) -> av.AudioStream:
    return next(track for track in source.streams.audio if track.codec_context is not None)


def _tempo_steps(tempo: float) -> list[float]:
    """FFmpeg's filter changes tempo by at most a factor of two without skipping samples."""
    step = min(max(tempo, 0.5), 2.0)
    return [] if abs(tempo - 1) < 1e-6 else [step, *_tempo_steps(tempo / step)]


def _stretched(sound: Sound, layout: str) -> Iterator[av.AudioFrame]:
    """Short frames of sound, and silence for ever after it ends."""
    with reading(sound.path, av.FFmpegError), open_container(sound.path) as source:
        track, graph = _track(source), av.filter.Graph()
        filters = [
            ("asetpts", f"PTS-({sound.start_s:.6f})/TB"),
            ("atrim", "start=0"),
            ("aresample", f"{SAMPLE_RATE}:async=1:first_pts=0"),
            ("apad", None),
            *(("atempo", str(step)) for step in _tempo_steps(sound.tempo)),
            ("aformat", f"sample_fmts=fltp:channel_layouts={layout}"),
            ("asetnsamples", "256"),
            ("abuffersink", None),
        ]
        graph.link_nodes(graph.add_abuffer(template=track), *(graph.add(*each) for each in filters)).configure()
        if sound.start_s > 2:
            source.seek(int((sound.start_s - 1) * av.time_base))
        decoded = source.decode(track)
        while True:
            try:
                frame = graph.pull()
            except av.BlockingIOError:
                graph.push(next(decoded, None))
            except av.EOFError:
                return
            else:
                assert isinstance(frame, av.AudioFrame)
                yield frame
