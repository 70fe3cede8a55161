"""Frames, events and timestamps from memory, and frames with their times back: python arrays.py"""

import numpy as np

import evinterp


def scene(time_us):
    """A bright bar that moves a pixel each millisecond."""
    image = np.full((48, 64), 40, np.uint8)
    image[:, 8 + time_us // 1000 :][:, :12] = 200
    return image


timestamps = [0, 8000, 16000]
changes = np.diff([scene(time).astype(int) for time in range(0, 17000, 1000)], axis=0)
step, y, x = np.nonzero(changes)
events = {"t_us": 1000 * step + 500, "x": x, "y": y, "p": changes[step, y, x] > 0}

frames = evinterp.slowmo_frames(
    [scene(time) for time in timestamps], events, timestamps=timestamps, align=False, at=[0.002, 0.005, 0.013]
)
for frame, seconds, event_us in zip(frames, frames.times, frames.event_times_us, strict=True):
    print(f"{seconds:.3f} s, {event_us} us: the bar starts at x = {np.argmax(frame[24, :, 0] > 120)}")
