"""Work on sharp frames as they are made, writing no file: python frames_as_arrays.py blurry.mp4"""

import sys

import evinterp

for index, frame in enumerate(evinterp.deblur_frames(sys.argv[1], factor=2)):
    print(index, frame.shape, f"mean level {frame.mean():.1f}")
