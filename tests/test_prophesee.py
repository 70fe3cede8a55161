import h5py
import numpy as np
import pytest

from evinterp import EvinterpError
from evinterp.events import open_events, open_source
from tests import encoders, formats
from tests.test_event_readers import everything

HEADERS = {version: f"% evt {version}\n% geometry 640x480\n% end\n" for version in ("2.0", "2.1", "3.0")}
ENCODERS = {"2.0": encoders.evt2, "2.1": encoders.evt21, "3.0": encoders.evt3}
WRAPS = {"2.0": 2**34, "3.0": 2**24}


def bursts(random, start_us=0, span_us=200_000, count=300):
    """Stretches of rows that fire at once, as vectors and run lengths store them."""
    parts = []
    for time in np.sort(random.integers(span_us, size=count)) + start_us:
        x = np.flatnonzero(random.random(random.choice([1, 1, 9, 300])) < random.choice([0.3, 1])) + random.integers(
            340
        )
        parts.append(np.broadcast_arrays(time, x, random.integers(260), random.integers(2)))
    return np.concatenate(parts, 1)


def read(path):
    stream = open_events(path)
    events = everything(stream)
    return np.array([events.t, events.x, events.y, events.p]), stream.notes


@pytest.mark.parametrize("version", ENCODERS)
@pytest.mark.parametrize("seed", range(4))
def test_round_trip_across_blocks_and_wraps(version, seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("evinterp.events.evt.BLOCK_BYTES", 8 * int(random.integers(9, 400)))
    monkeypatch.setattr("evinterp.events.evt._LONGEST_WAIT", [5, 2**20][seed % 2])
    events = bursts(random, WRAPS.get(version, 10**6) - 100_000)
    found, notes = read(formats.raw(tmp_path, HEADERS[version], ENCODERS[version](*events)))
    np.testing.assert_array_equal(found, events)
    assert not notes


@pytest.mark.parametrize("version, bit", [("2.0", 27), ("2.0", 15), ("2.0", 8), ("3.0", 11), ("3.0", 7)])
@pytest.mark.parametrize("which", [0, 1, 700, -2, -1])
def test_one_flipped_time_bit_is_repaired(version, bit, which, tmp_path, monkeypatch):
    monkeypatch.setattr("evinterp.events.evt.BLOCK_BYTES", 2**12)
    events = np.array([1_000_000 + 20 * np.arange(1500), formats.X[:1500], formats.Y[:1500], formats.P[:1500]])
    words = ENCODERS[version](*events)
    words[np.flatnonzero(words >> 8 * words.itemsize - 4 == 8)[which]] ^= 1 << bit
    found, notes = read(formats.raw(tmp_path, HEADERS[version], words))
    np.testing.assert_array_equal(found, events)
    assert notes == ["repaired 1 faulty time words"]


@pytest.mark.parametrize("version", WRAPS)
@pytest.mark.parametrize("seed", range(5))
def test_a_burst_of_false_time_words_does_not_move_what_follows(version, seed, tmp_path):
    events = np.array([1_000_000 + 20 * np.arange(6000), formats.X, formats.Y, formats.P])
    words = ENCODERS[version](*events)
    words[4000:4200] = np.frombuffer(np.random.default_rng(seed).bytes(200 * words.itemsize), words.dtype)
    found, notes = read(formats.raw(tmp_path, HEADERS[version], words))
    np.testing.assert_array_equal(found[:, -3000:], events[:, -3000:])
    assert found[0].min() == events[0, 0] and "faulty time words" in " ".join(notes)


def test_a_sparse_recording_keeps_its_long_silences(tmp_path):
    events = np.array([999_983 * np.arange(200), formats.X[:200], formats.Y[:200], formats.P[:200]])
    for version, encode in ENCODERS.items():
        np.testing.assert_array_equal(read(formats.raw(tmp_path, HEADERS[version], encode(*events)))[0], events)


@pytest.mark.parametrize("lost", [4094, 4095, 0, 1])
def test_a_time_word_that_is_lost_at_the_wrap(lost, tmp_path):
    events = np.array([2**24 - 20_000 + 7 * np.arange(6000), formats.X, formats.Y, formats.P])
    words = encoders.evt3(*events, repeat_highs=False)
    np.testing.assert_array_equal(
        read(formats.raw(tmp_path, HEADERS["3.0"], words[words != 8 << 12 | lost]))[0], events
    )


@pytest.mark.parametrize("version", WRAPS)
def test_events_before_the_first_time_or_outside_the_sensor_are_dropped(version, tmp_path):
    events = bursts(np.random.default_rng(0), 10**6)
    strays = np.concatenate([[[events[0, 0]] * 2, [700, 5], [5, 500], [1, 1]], events], 1)
    words = ENCODERS[version](*strays)
    early = np.array([5, 0x2005] if version == "3.0" else [5 << 11 | 5], words.dtype)
    found, notes = read(formats.raw(tmp_path, HEADERS[version], np.concatenate([early, words])))
    np.testing.assert_array_equal(found, events)
    assert notes == [
        "dropped 1 events that came before their time or place was given",
        "dropped 2 events outside the sensor",
    ]


def test_an_old_header_gives_the_size_by_the_camera_model(tmp_path):
    # The data starts with "% ", as if it were one more line.
    words = np.array([8 << 28 | 0x2025, 10 << 11 | 10], "<u4")
    stream = open_events(formats.raw(tmp_path, "% integrator_name Prophesee\n% system_ID 21\n", words))
    assert (stream.source.format, stream.facts.size) == ("Prophesee RAW (EVT 2.0)", (480, 640))
    assert stream.facts.span_us == (0x2025 << 6,) * 2


def test_words_that_look_like_text_are_not_taken_for_a_table(tmp_path):
    words = np.concatenate([[0x8001, 0x6001, 0x0101], np.frombuffer(b"\n t x y p \n 1 2 3 1 " * 2, "<u2")]).astype(
        "<u2"
    )
    assert open_source(formats.raw(tmp_path, HEADERS["3.0"], words)).format == "Prophesee RAW (EVT 3.0)"


def test_trigger_channels_are_kept_apart(tmp_path):
    triggers, expected = [(1_010_000, 0), (1_020_000, 6), (1_030_000, 0)], {0: [1_010_000, 1_030_000], 6: [1_020_000]}
    events = formats.T, formats.X, formats.Y, formats.P
    rows = [(8 << 12 | t >> 12, 6 << 12 | t & 4095, 0xA001 | id << 8, 0xA000 | id << 8) for t, id in triggers]
    for version, words in (("2.0", encoders.evt2(*events, triggers)), ("3.0", np.array(rows, "<u2"))):
        assert open_events(formats.raw(tmp_path, HEADERS[version], words)).source.triggers.channels == expected
    edges = [(t, level, id) for t, id in triggers for level in (1, 0)]
    with h5py.File(path := formats.ecf(tmp_path), "a") as file:
        file["EXT_TRIGGER/events"] = np.array(edges, [("t", "i8"), ("p", "i2"), ("id", "i2")])
    assert open_events(path).source.triggers.channels == expected
    words = np.array([(t, id << 26 | level) for t, level, id in edges], "<u4")
    beside = formats.raw(tmp_path, "% Version 2\n\x0e\x08", words).rename(tmp_path / "take_trigger.dat")
    assert open_events(formats.dat(tmp_path)).source.triggers.channels == expected
    with pytest.raises(EvinterpError, match="a DAT file of triggers"):
        open_events(beside)


def test_dat_of_version_one_with_a_clock_that_wraps(tmp_path):
    t, x, y, p = events = np.array([formats.T + 2**32 - 1_050_000, formats.X, formats.Y // 2, formats.P])
    words = np.stack([t, p << 17 | y << 9 | x], 1).astype("<u4")
    np.testing.assert_array_equal(read(formats.raw(tmp_path, "% Version 1\n\x00\x08", words))[0], events)


@pytest.mark.parametrize("seed", range(12))
def test_ecf_round_trip(seed, tmp_path):
    random = np.random.default_rng(seed)
    events = bursts(random, 2**33, span_us=int(random.choice([30, 3000, 10**6, 10**9])))
    events[1] %= formats.WIDTH
    # Stored lengths whose bytes look like codes.
    for first, count in zip((0, 4000, 8000), (0x0F0F, 31 + 32, 127), strict=True):
        events[[0, 2, 3], first : first + count] = events[[0, 2, 3], first][:, None]
    path = formats.ecf(tmp_path, events, length=int(random.choice([999, 4096])))
    (load,) = open_source(path).chunks
    found = load()
    np.testing.assert_array_equal([found.t, found.x, found.y, found.p], events)
