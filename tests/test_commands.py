import json
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from evinterp.api.metrics import Scorer
from evinterp.inference import networks
from tests.conftest import psnr, read_video
from tests.rigs import World, write_video

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def test_help_imports_nothing_heavy():
    code = "import sys, evinterp.cli; sys.exit(bool({'torch', 'numpy', 'av', 'cv2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_slowmo_names_its_output_and_its_mode(ball, clip, run):
    assert "Mode: frames and events." in run("slowmo", "--events", ball, "--factor", 2)
    assert len(read_video(Path("ball-slowmo.mp4"))) == 8
    assert "Mode: frames only." in run("slowmo", "--frames", clip, "--factor", 2, "--fps", "59.94")
    assert evinterp.info("clip-slowmo.mp4")["frames"]["fps"] == 59.9401
    assert run("slowmo", "--frames", clip, "--factor", 1, "--overwrite", "--quiet") == ""


def test_an_exported_video_takes_its_times_from_the_recording(ball, run):
    run("slowmo", "--events", ball, "--factor", 1, "--fps", 10, "-o", "in.mp4")
    assert "frame times taken from ball.aedat4" in run(
        "slowmo", "--frames", "in.mp4", "--events", ball, "--factor", 2, "-o", "out/"
    )
    assert psnr(read_video(Path("out")), evinterp.slowmo_frames(events=ball, factor=2)) > 35


@pytest.mark.parametrize(
    "content", [None, b"", b"just some words\n" * 50, bytes(range(256)) * 9, b"#!AER-DAT2.0\r\n", b"#!AER-DAT4.0\r\n"]
)
@pytest.mark.parametrize(
    "command", ["slowmo --events", "slowmo --frames", "deblur", "info", "simulate", "train", "eval"]
)
def test_bad_files_get_one_line(command, content, refusal):
    if content is not None:
        Path("bad.txt").write_bytes(content)
    assert "bad.txt" in refusal(*command.split(), "bad.txt")


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--factor 0", "--factor"),
        ("--factor nan", "--factor"),
        ("--factor 1e9", "1000"),
        ("--fps 0", "--fps"),
        ("--device tpu", "--device"),
        ("--device cuda:99", "no such device"),
        ("--codec vp3", "--codec"),
        ("--codec prores -o a.mp4", ".mov"),
        ("--crf 99", "--crf"),
        ("-o a.txt", "PNG"),
        ("-o in.mkv --overwrite", "replace the input"),
        ("-o ./ --overwrite", "replace the input"),
        ("-o two.txt/a.mp4", "cannot write"),
        ("-o taken.mp4", "--overwrite"),
        ("--start 9", "no frames between"),
        ("--weights two.txt", "weight file"),
        ("--timestamps two.txt", "2 times for the 5 frames"),
        ("--events in.mkv", "not an event recording"),
        ("--calibration two.txt", "not a valid calibration"),
    ],
)
def test_options_are_checked_before_the_model_loads(options, cause, clip, refusal, monkeypatch):
    monkeypatch.delattr(networks, "load_network")
    Path("in.mkv").write_bytes(clip.read_bytes())
    Path("two.txt").write_text("1\n2\n")
    Path("taken.mp4").write_text("mine")
    assert cause in refusal("slowmo", "--frames", "in.mkv", *options.split())


@pytest.mark.parametrize("name", ["rec.aedat4", "rec.H5"])
def test_simulate_info_and_eval_agree(name, run):
    write_video(Path("in.mkv"), (World(0, (64, 80), 3).at(step / 4) for step in range(17)), 100, "ffv1")
    printed = run("simulate", "in.mkv", "-o", name, "--keep-every", 4, "--hot-pixels", 2, "--threshold", 0.5)
    facts = json.loads(run("info", name, "--json"))
    assert f"{facts['events']['count']:,} events" in printed and f"{facts['events']['count']:,}" in run("info", name)
    assert (facts["frames"]["count"], facts["frames"]["fps"], facts["events"]["hot_pixels"]) == (5, 25, 2)
    result = json.loads(run("eval", name, "--json"))
    scores = [result["scores"][method]["psnr"] for method in ("with events", "without events", "plain blend")]
    assert result["frames"] == 2 and scores == sorted(scores, reverse=True) and cv2.imread("rec-eval.png") is not None


@pytest.mark.parametrize("options", [[], ["--shutter", 180, "--extrapolate"]])
def test_a_single_photo_is_not_deblurred(options, refusal):
    cv2.imwrite("photo.jpg", World(0, (48, 64), 5).at(0))
    assert "photo.jpg: a single picture" in refusal("deblur", "photo.jpg", *options)


def test_metrics():
    scorer, grey = Scorer(), np.full((20, 20, 1), 100, np.uint8)
    scorer.add(grey, grey, scored=False)
    scorer.add(grey + 10, grey, scored=True)
    assert scorer.means() == pytest.approx({"psnr": 28.1308, "ssim": 0.9955, "ie": 10, "flicker": 10}, abs=1e-3)


def test_demo():
    result = evinterp.demo()
    frames = read_video(result.output)
    assert result.psnr_with_events > result.psnr_without_events + 10 and len(frames) == 72
    panels = np.array(frames, int)[:, :, -272:]
    yellow = (panels[..., 0] - panels[..., 2] > 130).sum((1, 2))
    assert yellow.min() > 0.8 * yellow[0] > 600


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_examples(script, ball, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script.name, str(ball)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()
