"""Slow a recording down: python slow_motion.py rec.aedat4"""

import sys

import evinterp

summary = evinterp.slowmo(events=sys.argv[1], factor=4)
print(f"{summary.frames} frames in {summary.output}, from {summary.mode}")
