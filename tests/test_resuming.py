"""Long jobs: segments, `--resume`, and several processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import evinterp
from evinterp.api import segmenting
from evinterp.api.pictures import as_rgb
from evinterp.errors import EvinterpError
from evinterp.video.reader import open_frames
from tests.conftest import psnr, read_video
from tests.pans import moments, scene
from tests.rigs import write_video
from tests.test_sound import beep_times, heard, with_beeps


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segmenting, "SEGMENT_FRAMES", 4)


@pytest.fixture
def pan():
    return write_video(Path("pan.mkv"), map(scene, range(0, 44, 4)), 25, "ffv1")


def stop_at(frame, error=KeyboardInterrupt):
    def progress(done, total):
        if done == frame:
            raise error

    return progress


def interrupted(frame, *arguments, **options):
    with pytest.raises(KeyboardInterrupt):
        evinterp.slowmo(*arguments, progress=stop_at(frame), **options)


def hidden():
    return list(Path().rglob(".unfinished-*"))


@pytest.mark.parametrize(
    "command, name, options",
    [
        (evinterp.slowmo, "a.mp4", {"speed": "0:1,0.2:0.5", "end": 0.22}),
        (evinterp.slowmo, "a/", {"factor": 1}),
        (evinterp.deblur, "a.mkv", {"factor": 4, "shutter": 360, "end": 0.1, "codec": "ffv1"}),
    ],
)
def test_a_resumed_run_redoes_one_segment_and_equals_an_unbroken_one(command, name, options, pan):
    whole, drawn = command(pan, output=f"whole-{name}", **options), []
    with pytest.raises(KeyboardInterrupt, match="first 6 frames.*--resume") as interrupt:
        command(pan, output=name, progress=stop_at(6), **options)
    assert psnr(read_video(interrupt.value.path), read_video(whole.output)[:6]) > 35
    resumed = command(pan, output=name, resume=True, progress=lambda done, total: drawn.append(done), **options)
    assert drawn == list(range(5, whole.frames + 1)) and not hidden()
    np.testing.assert_array_equal(read_video(resumed.output), read_video(whole.output))


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.mp4", "h264"),
        ("a.mkv", "h264"),
        ("a.mov", "hevc"),
        ("a.webm", "av1"),
        ("a.mov", "prores"),
        ("a.avi", "ffv1"),
    ],
)
def test_joined_segments_play_in_order_with_their_sound(name, codec):
    clip = with_beeps("in.mp4", 9, [0.2], "aac")
    frames = open_frames(evinterp.slowmo(clip, output=name, codec=codec, factor=1).output)
    assert np.diff(frames.times_us).tolist() == [40_000] * 8 and not frames.notes
    for first in 0, 5:
        assert psnr(map(as_rgb, frames.read(first, 9)), read_video(clip)[first:]) > 24
    assert beep_times(heard(frames)) == pytest.approx([0.2], abs=0.01)
    with av.open(name) as file:
        assert file.streams.video[0].guessed_rate == 25


def test_a_crash_keeps_whole_segments_and_what_they_met():
    images = [*map(scene, range(0, 8, 4)), *(scene(moment)[::-1] for moment in range(150, 182, 4))]
    Path("out").mkdir()
    with pytest.raises(EvinterpError, match="No space.*--resume"):
        evinterp.slowmo(images, output="out", factor=1, progress=stop_at(9, OSError(28, "No space left")))
    (hidden()[0] / "segments/frames/00000005.png").write_bytes(b"")  # as after a power cut
    with pytest.raises(EvinterpError, match="the input changed"):
        evinterp.slowmo(images[::-1], output="out", factor=1, resume=True)
    notes = evinterp.slowmo(images, output="out", factor=1, resume=True).notes
    assert notes == ["scene cuts before frames 2", "resumed, with 4 of 10 frames already drawn"] and not hidden()
    np.testing.assert_array_equal(read_video(Path("out")), images)


@pytest.mark.parametrize("change", ["--factor 2", "--crf 30", "--end 0.1", "--scale 0.5", "--compare", "the input"])
def test_changes_are_refused(change, pan, refusal):
    interrupted(5, pan, output="a.mp4", factor=1)
    if change == "the input":
        os.utime(pan, (0, 0))
    options = change.split() if change.startswith("--") else []
    message = refusal("slowmo", pan, "-o", "a.mp4", "--factor", 1, "--resume", *options)
    assert f"{options[0] if options else change} changed" in message


def test_without_resume_a_run_starts_again(pan, run):
    interrupted(5, pan, output="a.mp4", factor=1, fps=10)
    assert "discarded" in run("slowmo", pan, "-o", "a.mp4", "--factor", 1, "--end", 0.1) and not hidden()
    assert "resumed" not in run("deblur", pan, "--shutter", 0, "--end", 0.18, "--resume")


def test_two_runs_do_not_share_an_output(pan, refusal):
    def second_run(done, total):
        if done == 5:
            assert "another run" in refusal("slowmo", pan, "--factor", 1, "--resume")

    assert len(read_video(evinterp.slowmo(pan, factor=1, progress=second_run).output)) == 11


def test_a_resumed_batch_skips_finished_takes(pan, run):
    short = write_video("first.mkv", [scene(0)], 25, "ffv1")
    interrupted(9, [short, pan], output="out/", factor=1)
    printed = run("slowmo", short, pan, "-o", "out/", "--factor", 1, "--resume")
    assert "Skipped 1 takes" in printed and "with 8 of 11 frames" in printed


_WORKER = """
import os, sys
from evinterp.api import segmenting
from evinterp.cli import app
from evinterp.inference.jobs import Job

segmenting.SEGMENT_FRAMES, images = 4, Job.images

def logged(job, wanted=slice(None)):
    with open("drawn" + os.environ["RANK"], "a") as log:
        print(job.recording.frames.path.stem, wanted.start, wanted.stop, file=log)
    return images(job, wanted)

Job.images = logged
for command in sys.argv[1:]:
    status = app(command.split(), standalone_mode=False)
    with open("status" + os.environ["RANK"], "a") as log:
        print(status or 0, file=log)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="gloo needs a network interface that it knows")
def test_two_processes_share_segments_and_takes(pan):
    """One launch runs several commands, as starting takes most of the time."""
    Path("worker.py").write_text(_WORKER)
    Path("bad.mp4").write_text("not a video")
    shutil.copy(pan, "other.mkv")
    commands = [
        "slowmo pan.mkv --factor 2 --end 0.22 -o shared.mp4 --save-times t.csv",
        "deblur bad.mp4",
        "deblur pan.mkv bad.mp4 other.mkv --shutter 0 --end 0.1 -o out/ --codec ffv1",
    ]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(Path(evinterp.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*launch, "--nproc-per-node", "2", "worker.py", *commands], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert Path("status0").read_text().split() == Path("status1").read_text().split() == ["0", "1", "1"]
    assert [Path(f"drawn{rank}").read_text().splitlines() for rank in (0, 1)] == [
        ["pan 0 4", "pan None None"],
        ["pan 4 12", "other None None"],
    ]
    assert done.stdout.count("Wrote 12 frames") == 1 and Path("t.csv").exists() and not hidden()
    alone = evinterp.slowmo(pan, output="alone.mp4", factor=2, end=0.22)
    assert psnr(read_video(Path("shared.mp4")), read_video(alone.output)) > 40  # thread counts differ
    assert [moments(read_video(path)) for path in Path("out").iterdir()] == [[0, 4, 8]] * 2
