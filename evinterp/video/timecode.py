"""SMPTE timecode, carried over to a later start or another rate."""

import re
from fractions import Fraction

_DROP_FRAME_RATES = Fraction(30000, 1001), Fraction(60000, 1001)


def moved_timecode(timecode: str, rate: Fraction, seconds: float, new_rate: Fraction) -> str | None:
    """The timecode so many seconds later, counted at `new_rate`; None if the text is no timecode."""
    if not (match := re.fullmatch(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})", timecode)) or min(rate, new_rate) < 1:
        return None
    hours, minutes, second, frame = map(int, match.group(1, 2, 3, 5))
    base, minutes = round(rate), 60 * hours + minutes
    # Drop-frame timecode skips the first labels of every minute but each tenth.
    dropped = base // 15 if match[4] != ":" and rate in _DROP_FRAME_RATES else 0
    count = (60 * minutes + second) * base + frame - dropped * (minutes - minutes // 10) + round(seconds * rate)
    if dropped:
        tens, rest = divmod(count, 600 * base - 9 * dropped)
        count += dropped * (9 * tens + max(rest - dropped, 0) // (60 * base - dropped))
    second, frame = divmod(count % (86_400 * base), base)
    mark = ";" if dropped and new_rate in _DROP_FRAME_RATES else ":"
    return f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}{mark}{frame * round(new_rate) // base:02}"
