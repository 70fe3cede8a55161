import math
from fractions import Fraction

import numpy as np
import pytest

from evinterp.timeline import Timeline, parse_rate
from evinterp.timestamps import UNITS_US, event_unit, read_times


@pytest.mark.parametrize("seed", range(20))
def test_jittered_stamps_count_as_even(seed):
    random = np.random.default_rng(seed)
    count, period, factor = (
        int(random.integers(2, 200)),
        random.uniform(1000, 1e5),
        Fraction(int(random.integers(4, 60)), 4),
    )
    timeline = Timeline(
        (1_700_000_000 * 10**6 + period * (np.arange(count) + random.uniform(-0.08, 0.08, count))).astype(np.int64)
    )
    total = timeline.count(factor, through_last_period=True)
    assert total == math.ceil(count * factor)
    assert list(timeline.positions(factor, total)) == [float(index / factor) for index in range(total)]


@pytest.mark.parametrize("seed", range(20))
def test_dropped_frames_give_even_real_time(seed):
    random = np.random.default_rng(seed)
    timeline = Timeline(np.delete(np.arange(30), random.choice(np.arange(1, 29), 3, replace=False)) * 40_000)
    assert timeline.count(Fraction(4), through_last_period=True) == 120 and timeline.rate == 25
    elapsed = [timeline.elapsed_us(position) for position in timeline.positions(Fraction(4), 120)]
    np.testing.assert_allclose(elapsed, np.arange(120) * 10_000, atol=1)


def test_rates_stay_exact():
    assert Timeline(np.rint(np.arange(9) * 1001 / 30).astype(int) * 1000, Fraction(30000, 1001)).rate == Fraction(
        30000, 1001
    )
    assert [parse_rate("--fps", text) for text in ("23.976", "29.97", "60", "12.5")] == [
        Fraction(24000, 1001),
        Fraction(30000, 1001),
        60,
        12.5,
    ]


@pytest.mark.parametrize("origin", [0, 913_000_000, 1_700_000_000_000_000])
@pytest.mark.parametrize("digits", [-6, -3, 0, 3])
@pytest.mark.parametrize("recorded_s", [0.15, 600])
def test_the_unit_that_fits_the_events_is_found(origin, digits, recorded_s, tmp_path):
    times = origin + 1234 + np.arange(6) * 33_367
    (tmp_path / "t.txt").write_text("".join(f"{time}e{digits}\n" for time in times))
    found = read_times(tmp_path / "t.txt").fit((origin, origin + int(recorded_s * 1e6)))[0]
    np.testing.assert_array_equal(found, times)


@pytest.mark.parametrize("seed", range(20))
def test_event_units(seed):
    random = np.random.default_rng(seed)
    span, rate, origin = (
        10 ** random.uniform(5.5, 9),
        10 ** random.uniform(4, 6.5),
        random.choice([0, 1_650_000_000 * 10**6]),
    )
    sample = origin + np.cumsum(random.exponential(1e6 / rate, 1000)).astype(np.int64)
    for unit, times in (("s", sample / 1e6), ("us", sample), ("ns", sample * 1000)):
        assert event_unit(times, (origin + span) / UNITS_US[unit], int(span * rate / 1e6)) == UNITS_US[unit]
