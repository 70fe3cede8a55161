"""Play at full speed, and slow to a quarter around the middle: python speed_ramp.py in.mp4"""

import sys

import evinterp

length = evinterp.info(sys.argv[1])["frames"]["duration_s"]
ramp = [(0.3 * length, 1), (0.45 * length, 0.25), (0.55 * length, 0.25), (0.7 * length, 1)]
summary = evinterp.slowmo(sys.argv[1], output="ramp.mp4", speed=ramp)
print(f"{summary.frames} frames at a mean speed of {summary.speed:.2f}; the last shows {summary.times[-1]:.3f} s")
