"""A video's stored pictures by index. A damaged file gives the same ones wherever reading starts."""

from collections import deque
from collections.abc import Callable, Generator, Iterator

import av
import numpy as np

from evinterp.errors import EvinterpError
from evinterp.video.decoder import decode, is_damaged
from evinterp.video.index import FrameIndex, Part

LONGEST_LOSS = 600  # frames: longer than any usual distance between key frames


class Pictures:
    """`report` is told the index of each picture that is damaged, or lost and replaced by the one before it."""

    def __init__(self, index: FrameIndex, report: Callable[[int], None]) -> None:
        self._index, self._report = index, report
        self._frame_of_row = np.full(len(index.packets), -1)
        self._frame_of_row[index.rows] = np.arange(len(index.rows))
        # A B-frame is shown before frames that it is predicted from, and is only intact if they are.
        self._last_reference = np.maximum.accumulate(self._frame_of_row)[index.rows]

    def read(self, start: int, stop: int) -> Iterator[av.VideoFrame]:
        for part in self._index.parts:
            first, end = max(start, part.frames.start), min(stop, part.frames.stop)
            while first < end:
                first = yield from self._while_intact(part, first, end)
                if first < end:
                    first = yield from self._through_damage(part, first, end)

    def _decode(self, part: Part, key: int | None, threads: bool) -> Iterator[tuple[int, av.VideoFrame | None]]:
        """Indices and pictures from a key frame, or from the start of the part."""
        rows = part.rows if key is None else range(self._index.rows[key], part.rows.stop)
        for frame in decode(self._index.packets, rows, threads):
            index = -1 if frame is None or frame.pts is None else int(self._frame_of_row[frame.pts])
            if frame is None or index >= (key or 0):
                yield index, frame

    def _keys_up_to(self, part: Part, index: int) -> list[int]:
        """Key frames, the latest first. The part's first is left out, as hidden packets may have to go before it."""
        keys = self._index.key_frames(part)
        return keys[(keys > part.frames.start) & (keys <= index)][::-1].tolist()

    def _while_intact(self, part: Part, wanted: int, stop: int) -> Generator[av.VideoFrame, None, int]:
        """Decodes on threads, and returns the index that it could not give."""
        key = next(iter(self._keys_up_to(part, wanted)), None)
        waiting: deque[av.VideoFrame] = deque()
        for index, frame in self._decode(part, key, threads=stop - wanted > 1):
            if frame is None or is_damaged(frame) or index > wanted + len(waiting):
                break
            if index == wanted + len(waiting):
                waiting.append(frame)
            while waiting and self._last_reference[wanted] <= index:
                yield waiting.popleft()
                if (wanted := wanted + 1) == stop:
                    return stop
        return wanted

    def _through_damage(self, part: Part, wanted: int, stop: int) -> Generator[av.VideoFrame, None, int]:
        """Decodes up to the next intact key frame, and returns its index or `stop`.

        How damage is concealed depends on threads and on all that was decoded before, so this always takes one thread
        and starts from the intact key frame before it.
        """
        later = (key for key in reversed(self._keys_up_to(part, stop - 1)) if key > wanted)
        stop = next((key for key in later if self._is_intact(part, key)), stop)
        key = next((key for key in self._keys_up_to(part, wanted) if self._is_intact(part, key)), None)
        held, held_index = None, -1
        frames = ((index, frame) for index, frame in self._decode(part, key, threads=False) if frame)
        while wanted < stop:
            index, frame = next(frames, (part.frames.stop, None))
            if index <= held_index:
                continue
            for lost in range(wanted, min(index, stop)):
                if held is None or index - held_index > LONGEST_LOSS:
                    raise self._too_damaged(lost)
                if not self._index.packets.placeholder[self._index.rows[lost]]:
                    self._report(lost)
                yield held
            if frame and wanted <= index < stop:
                if is_damaged(frame):
                    self._report(index)
                yield frame
            held, held_index, wanted = frame, index, max(wanted, index + 1)
        return stop

    def _is_intact(self, part: Part, key: int) -> bool:
        index, frame = next(self._decode(part, key, threads=False), (-1, None))
        return index == key and frame is not None and not is_damaged(frame)

    def _too_damaged(self, index: int) -> EvinterpError:
        seconds = self._index.times_s[index] - self._index.times_s[0]
        return EvinterpError(
            f"{self._index.packets.path}: the video cannot be decoded at {seconds:.2f} s; "
            "copy it again, or leave that stretch out with --start or --end"
        )
