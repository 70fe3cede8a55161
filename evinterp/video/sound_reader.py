"""A video's sound on its frames' clock. Gaps, damage and the time after its end are silence."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby, repeat
from typing import Any

import av
import numpy as np

from evinterp.media import SAMPLE_RATE, SoundSource
from evinterp.video.container import open_container
from evinterp.video.decoder import decoded
from evinterp.video.index import FrameIndex
from evinterp.video.packets import demux

Block = tuple[float | None, np.ndarray]  # its time, or None if it follows the one before; [channel, sample]

_SILENCE = 4096  # samples at a time
_LOUDEST = 8  # times full scale; damaged packets decode to values that no encoder takes
_STAMP_ROUNDING = SAMPLE_RATE // 200  # samples: sound that is this close to its stamp runs on unbroken
_PREROLL_S = 1  # decoders need some packets to settle, and files interleave their tracks loosely


def find_sounds(container: av.container.InputContainer, index: FrameIndex, notes: list[str]) -> dict[int, SoundSource]:
    """The tracks that can be decoded, by index. Broadcasts also list tracks that are not being sent."""
    found = {}
    for track in container.streams.audio:
        if track.codec_context is not None and (channels := track.codec_context.channels):
            layout = "mono" if channels == 1 else "5.1" if channels == 6 else "stereo"
            found[track.index] = SoundSource(layout, _Track(index, track.index, layout, notes).read)
    return found


def _samples(frame: av.AudioFrame) -> np.ndarray:
    return np.nan_to_num(frame.to_ndarray()).clip(-_LOUDEST, _LOUDEST)


def _without_stray_stamps(blocks: Iterator[Block]) -> Iterator[Block]:
    """Drops a jump ahead that is soon taken back. It would otherwise silence all the time that it skips."""
    held: list[Block] = []
    end_s = held_s = 0.0  # where the sound so far ends, and how much of it is held
    for seconds, block in blocks:
        if held and seconds is not None and seconds < end_s - held_s:
            yield from ((None, each) for _, each in held)
            held, held_s, end_s = [], 0, seconds
        length_s = block.shape[1] / SAMPLE_RATE
        jumps = seconds is not None and (seconds - end_s) * SAMPLE_RATE > _STAMP_ROUNDING
        if held and (jumps or held_s > _PREROLL_S):
            yield from held
            held, held_s = [], 0
        if held or jumps:
            held.append((seconds, block))
            held_s += length_s
        else:
            yield seconds, block
        end_s = (end_s if seconds is None else seconds) + length_s
    yield from held


class _Track:
    def __init__(self, index: FrameIndex, stream_index: int, layout: str, notes: list[str]) -> None:
        self._path, self._stream_index, self._layout, self._notes = index.packets.path, stream_index, layout, notes
        self._parts, self._seekable = index.parts, index.steady_clock
        offsets = np.fmax.accumulate(np.nan_to_num(index.packets.offsets))
        self._first_offsets = offsets[[part.rows[0] for part in index.parts]]
        self._last_offsets = offsets[[part.rows[-1] for part in index.parts]]

    def read(self, start_s: float) -> Iterator[np.ndarray]:
        silence, done = np.zeros((av.AudioLayout(self._layout).nb_channels, _SILENCE), np.float32), 0
        for seconds, block in _without_stray_stamps(self._blocks(start_s)):
            late = 0 if seconds is None else round((seconds - start_s) * SAMPLE_RATE) - done
            if done and abs(late) <= _STAMP_ROUNDING:
                late = 0
            for filled in range(0, late, _SILENCE):
                yield silence[:, : late - filled]
            if (block := block[:, max(-late, 0) :]).size:
                yield block
            done += max(late, 0) + block.shape[1]
        yield from repeat(silence)

    def _blocks(self, start_s: float) -> Iterator[Block]:
        """Decoded sound and its time. A broadcast may change its layout or its rate at any packet."""
        try:
            with open_container(self._path) as container:
                track = container.streams[self._stream_index]
                if self._seekable and start_s - self._parts[0].start_s > 2 * _PREROLL_S:
                    with suppress(av.FFmpegError):  # then it is read from the start
                        container.seek(int((start_s - _PREROLL_S) * av.time_base))
                assert track.codec_context
                frames = decoded(track.codec_context, self._packets(container, track, start_s - _PREROLL_S))
                for kind, run in groupby(frames, lambda f: f and (f.format.name, f.layout.name, f.sample_rate)):
                    if kind is None:
                        self._report_damage()
                    else:
                        yield from self._resampled(run, float(track.time_base or 1))
        except av.FFmpegError:
            self._report_damage()

    def _resampled(self, frames: Iterator[av.AudioFrame], tick: float) -> Iterator[Block]:
        resampler = av.AudioResampler("fltp", self._layout, SAMPLE_RATE)
        taken_s = given_s = 0.0
        for frame in frames:
            # The resampler holds a few samples back, so its output starts that much before the frame.
            seconds = None if frame.pts is None else frame.pts * tick - (taken_s - given_s)
            frame.pts, frame.time_base = None, Fraction(1, frame.sample_rate)
            taken_s += frame.samples / frame.sample_rate
            for result in resampler.resample(frame):
                yield seconds, _samples(result)
                seconds, given_s = None, given_s + result.samples / SAMPLE_RATE
        yield from ((None, _samples(result)) for result in resampler.resample(None))

    def _packets(
        self, container: av.container.InputContainer, track: av.stream.Stream, from_s: float
    ) -> Iterator["av.Packet[Any]"]:
        """Packets stamped on the whole video's clock. Each part's sound is cut to its pictures."""
        tick, number, offset, before = float(track.time_base or 1), 0, 0, -np.inf
        for packet in demux(container, track):
            if packet.pts is None:
                yield packet
                continue
            offset = offset if packet.pos is None else packet.pos
            number = max(number, int(np.searchsorted(self._first_offsets, offset, "right")) - 1)
            if packet.pts < before and offset > self._last_offsets[number] and number + 1 < len(self._parts):
                number += 1  # the next part's sound comes before its first picture in the file
            part, before = self._parts[number], packet.pts
            packet.pts, packet.dts = packet.pts + round(part.shift_s / tick), None
            if from_s <= packet.pts * tick < part.end_s:
                yield packet

    def _report_damage(self) -> None:
        if (note := f"{self._path.name} has damaged sound, which is replaced by silence") not in self._notes:
            self._notes.append(note)
