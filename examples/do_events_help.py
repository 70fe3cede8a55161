"""Score a recording with and without its events: python do_events_help.py rec.aedat4"""

import sys

import evinterp

try:
    result = evinterp.evaluate(sys.argv[1], skip=1)
except evinterp.EvinterpError as error:
    sys.exit(str(error))
for method, scores in result.scores.items():
    print(f"{method}: {scores['psnr']:.1f} dB")
