"""What a video holds besides its pictures. At the input's own speed, the output keeps it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.subtitles.stream import SubtitleStream

from evinterp.media import Original
from evinterp.video.container import open_container
from evinterp.video.packets import demux
from evinterp.video.sound import Sound, SoundTrack
from evinterp.video.timecode import moved_timecode

_LABELS = "language", "title"
_PCM = "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_f32le"
_COMMON_SOUND = "aac", "mp3", "ac3", "eac3", "alac"
# FFmpeg accepts more than these, but players do not. AVI has no stamps to place a copied track by.
_COPIED_CODECS = {
    "mp4": (*_COMMON_SOUND, "opus", "flac", "mov_text"),
    "mov": (*_COMMON_SOUND, *_PCM, "mov_text"),
    "matroska": (
        *(*_COMMON_SOUND, *_PCM, "mp2", "opus", "vorbis", "flac", "dts"),
        *("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
    ),
    "webm": ("opus", "vorbis", "webvtt"),
    "avi": (),
}
_TEXT_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "ass", "webm": "webvtt"}
# A decoder needs the packets before a cut. Only an edit list can hide them; elsewhere they would delay the pictures.
_PREROLL_S = {"mp4": 0.1, "mov": 0.1}
_STAMP_ROUNDING_S = 0.002
_SEEK_MARGIN_S = 30  # longer than a subtitle stays up


@dataclass(frozen=True)
class Kept:
    """The stretch of a video whose tracks and tags to keep."""

    original: Original
    start_s: float  # on the frames' clock
    duration_s: float
    with_sound: bool


class KeptTracks:
    def __init__(self, kept: Kept, rate: Fraction, output: av.container.OutputContainer, notes: list[str]) -> None:
        original, start_s, duration_s, with_sound = kept.original, kept.start_s, kept.duration_s, kept.with_sound
        self._start_s, self._duration_s, self._output = start_s, duration_s, output
        self._input, self._encoded = open_container(original.path), list[SoundTrack]()
        self._copies: dict[int, av.stream.Stream] = {}
        self._converted: set[int] = set()
        self._last_stamps: dict[int, int] = {}
        self._notes = notes
        for track in self._input.streams:
            if with_sound and track.index in original.sounds and not self._copy(track, original):
                self._encoded.append(SoundTrack(Sound(original.sounds[track.index], start_s, 1), output))
            elif track.type == "subtitle" and not self._copy(track, original) and not self._convert(track, original):
                self._notes.append(f"subtitle track {track.index} is left out, as it cannot be carried into this file")
                continue
            if track.type == "subtitle" or (with_sound and track.index in original.sounds):
                added = output.streams[len(output.streams) - 1]
                added.metadata.update({key: track.metadata[key] for key in _LABELS if key in track.metadata})
                added.disposition = track.disposition
        self._keep_tags(original, rate)
        self._packets = self._read(original) if self._copies else iter(())
        self._next = next(self._packets, None)

    def _copy(self, track: av.stream.Stream, original: Original) -> bool:
        codec = track.codec_context and track.codec_context.codec.canonical_name
        if original.steady_clock and codec in _COPIED_CODECS[self._output.format.name]:
            self._copies[track.index] = self._output.add_stream_from_template(track, opaque=True)
        return track.index in self._copies

    def _convert(self, track: av.stream.Stream, original: Original) -> bool:
        """Text subtitles, to the kind that the output holds."""
        encoder = _TEXT_ENCODERS.get(self._output.format.name)
        if not (original.steady_clock and encoder and isinstance(track, SubtitleStream) and track.codec_context):
            return False
        track.codec_context.open(strict=False)
        if not track.codec_context.codec.text_sub:
            return False
        stream = self._output.add_stream(encoder)
        assert isinstance(stream, SubtitleStream)
        stream.codec_context.subtitle_header = track.codec_context.subtitle_header
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        self._copies[track.index] = stream
        self._converted.add(track.index)
        return True

    def _keep_tags(self, original: Original, rate: Fraction) -> None:
        holders = [self._input.metadata, *(track.metadata for track in self._input.streams)]
        tags = {key.lower(): value for holder in reversed(holders) for key, value in holder.items()}
        if "creation_time" in tags:
            self._output.metadata["creation_time"] = tags["creation_time"]
        if timecode := moved_timecode(tags.get("timecode", ""), original.rate, self._start_s - original.start_s, rate):
            self._output.metadata["timecode"] = timecode

    def _read(self, original: Original) -> Iterator[tuple[float, "av.Packet[Any]"]]:
        """The packets that fall within the output, with their times in it."""
        if self._start_s - original.start_s > _SEEK_MARGIN_S:
            with suppress(av.FFmpegError):  # then it is read from the start
                self._input.seek(int((self._start_s - _SEEK_MARGIN_S) * av.time_base))
        preroll_s = _PREROLL_S.get(self._output.format.name, _STAMP_ROUNDING_S)
        for packet in demux(self._input, *(self._input.streams[index] for index in self._copies)):
            if packet.pts is None or packet.stream is None:
                continue
            index, tick, is_text = packet.stream_index, float(packet.time_base), packet.stream.type == "subtitle"
            start = packet.pts - round(self._start_s / tick)
            end, last = start + (packet.duration or 0), round(self._duration_s / tick)
            if start * tick > self._duration_s + _SEEK_MARGIN_S:
                return
            if start >= last or (start < 0 and end * tick <= (0 if is_text else -preroll_s)):
                continue
            start, end = (max(start, 0), min(end, last)) if is_text else (start, end)
            if index in self._last_stamps and start <= self._last_stamps[index]:
                if not is_text:  # a damaged stamp, which the muxer would refuse
                    continue
                start = self._last_stamps[index] + 1  # subtitles that appear together
            if index in self._converted and (packet := self._converted_packet(packet)) is None:
                continue
            self._last_stamps[index] = packet.pts = packet.dts = start
            packet.duration, packet.stream = max(end - start, 0), self._copies[index]
            yield start * tick, packet

    def _converted_packet(self, packet: "av.Packet[Any]") -> Any:
        source, target = packet.stream, self._copies[packet.stream_index]
        assert isinstance(source, SubtitleStream) and isinstance(target, SubtitleStream)
        try:
            if not (text := source.codec_context.decode2(packet)):
                return None
            converted = target.codec_context.encode_subtitle(text)
        except av.FFmpegError:
            if (note := "damaged subtitles are left out") not in self._notes:
                self._notes.append(note)
            return None
        converted.time_base = packet.time_base
        return converted

    def write_until(self, seconds: float) -> None:
        for track in self._encoded:
            track.write_until(seconds)
        while self._next and self._next[0] < seconds:
            self._output.mux(self._next[1])
            self._next = next(self._packets, None)

    def finish(self) -> None:
        with self._input:
            for track in self._encoded:
                track.finish()
