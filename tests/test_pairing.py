"""Which frames go with which events: Time Lens folders, triggers, listed exposures and takes that do not overlap."""

import cv2
import numpy as np
import pytest

from evinterp import EvinterpError
from evinterp.events import open_events
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests import encoders, formats
from tests.formats import FRAME_TIMES, IMAGES, P, T, X, Y

STAMPS = 10**6 + 10_000 * np.arange(-8, 21)  # the events run from the one at 8 to the one at 20


def images(folder, count, first=0):
    folder.mkdir(parents=True)
    for number in range(first, first + count):
        cv2.imwrite(str(folder / f"{number:06}.png"), IMAGES[0])
    return folder


def time_lens(folder, count, files, stamps=None, first=0, layout=("events", "images")):
    """Event file n holds the period that starts at `STAMPS[n]`."""
    images(folder / layout[1], count, first)
    (folder / layout[0]).mkdir()
    for number in files:
        rows = (STAMPS[number] <= T) & (STAMPS[number + 1] > T)
        np.savez(folder / layout[0] / f"{number:06}.npz", t=T[rows], x=X[rows], y=Y[rows], p=P[rows])
    if stamps is not None:
        np.savetxt(folder / layout[1] / "timestamp.txt", stamps, "%d")
    return open_events(folder).source


@pytest.mark.parametrize(
    "stamps, files, first",
    [
        (STAMPS[8:], range(8, 12), 0),
        (STAMPS[:13], range(8, 12), 0),
        (STAMPS, range(8, 12), 500),
        (STAMPS[8:], range(8, 20), 0),
        (STAMPS, range(8, 20), 8),
    ],
)
def test_surplus_stamps_are_paired_by_the_events(stamps, files, first, tmp_path):
    source = time_lens(tmp_path, 5, files, stamps, first)
    np.testing.assert_array_equal(source.frames.times_us, STAMPS[8:13])
    assert f"5 images and {len(stamps)} times" in source.notes[0]


def test_surplus_stamps_that_fit_in_several_ways_are_not_guessed(tmp_path):
    time_lens(tmp_path, 5, range(8, 20), STAMPS, first=500)
    with pytest.raises(EvinterpError, match="unclear which of the 29 times"):
        open_recording(Inputs(tmp_path))


@pytest.mark.parametrize(
    "files, layout",
    [
        (range(8, 12), ("events", "images")),
        (range(8, 13), ("events", "images")),
        (range(7, 12), ("events_aligned", "images_corrected")),  # its first file is empty
    ],
)
def test_without_stamps_the_event_files_give_the_times(files, layout, tmp_path):
    np.testing.assert_allclose(time_lens(tmp_path, 5, files, layout=layout).frames.times_us, STAMPS[8:13], atol=60)


def test_events_that_overlap_no_frame_are_refused_with_both_spans(tmp_path):
    events = formats.evt2(tmp_path)
    for align in (False, True):
        with pytest.raises(
            EvinterpError, match=r"run from 6.000\d+ to 6.066\d+ s while the events run from 1.000\d+ to"
        ):
            open_recording(Inputs(images(tmp_path / str(align), 3), events, offset=5, align=align))
    own = formats.hdf5(tmp_path, formats.columns("") | {"frame": IMAGES, "frame_ts": FRAME_TIMES + 10**7})
    with pytest.raises(EvinterpError, match="run from 11.010000 to 11.090000 s while the events"):
        open_recording(Inputs(own))
    with pytest.raises(EvinterpError, match="times from 920000 to 960000 fit the events, which run from 1.0"):
        time_lens(tmp_path / "take", 5, range(8, 12), STAMPS[:5])


def test_a_failed_alignment_of_images_names_their_assumed_rate(tmp_path):
    folder, events = images(tmp_path / "images", 4), formats.evt2(tmp_path)
    with pytest.raises(EvinterpError, match="assumed to be 30 fps.*--capture-fps"):
        open_recording(Inputs(folder, events))
    with pytest.raises(EvinterpError, match="cannot be aligned: [^;]*; check that"):
        open_recording(Inputs(folder, events, capture_fps=50))


def test_the_trigger_channel_that_fits_the_frames_gives_their_times(tmp_path):
    triggers = [(1_020_000, 0), (1_025_000, 0), *((time, 6) for time in FRAME_TIMES)]
    events = formats.raw(tmp_path, "% evt 2.0\n% end\n", encoders.evt2(T, X, Y, P, triggers))
    recording = open_recording(Inputs(images(tmp_path / "images", 3), events))
    np.testing.assert_array_equal(recording.frames.times_us, FRAME_TIMES)


@pytest.mark.parametrize("with_events", [False, True])
def test_listed_exposures_reach_the_recording(with_events, tmp_path):
    rows = np.add.outer(FRAME_TIMES, [-700, 700])
    np.savetxt("list.txt", rows, "%d", ", ", header="exposure_start_timestamp_us, exposure_end_timestamp_us")
    events = formats.evt2(tmp_path) if with_events else None
    frames = open_recording(Inputs(images(tmp_path / "images", 3), events, "list.txt", align=False)).frames
    assert (frames.times_us.tolist(), frames.exposures_us.tolist()) == (FRAME_TIMES.tolist(), [1400] * 3)
