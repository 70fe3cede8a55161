"""Several takes in one call."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import evinterp
from evinterp.cli import app
from tests.conftest import read_video
from tests.pans import moments, scene
from tests.rigs import write_video


@pytest.fixture
def takes():
    Path("takes").mkdir()
    for name, first in ("a", 0), ("[red]c", 50):
        write_video(f"takes/{name}.mkv", map(scene, range(first, first + 12, 4)), 25, "ffv1")
    Path("takes/notes.txt").write_text("no take")
    return Path("takes")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    "command, label", [(["slowmo", "--factor", 1], "slowmo"), (["deblur", "--shutter", 0], "sharp")]
)
def test_a_bad_take_is_reported_and_the_rest_go_on(command, label, takes):
    (takes / "b.mp4").write_text("not a video")
    result = invoke(*command, "gone.mp4", takes, "-o", "out/", "--codec", "ffv1", "--save-times", "times/")
    assert result.exit_code == 1 and result.stdout.count("Wrote 3 frames") == 2
    errors = result.stderr.splitlines()
    assert len(errors) == 3 and errors[-1] == "error: 2 of 4 takes failed: gone.mp4, b.mp4"
    written = {path.name: moments(read_video(path)) for path in Path("out").iterdir()}
    assert written == {f"a-{label}.mkv": [0, 4, 8], f"[red]c-{label}.mkv": [50, 54, 58]}
    assert {path.name for path in Path("times").iterdir()} == {f"a-{label}.csv", f"[red]c-{label}.csv"}


def test_results_beside_their_takes_do_not_become_takes(takes, run):
    for _ in range(2):
        assert "Finished 2 takes" in run("slowmo", takes, "--factor", 1, "-o", takes, "--overwrite")
    assert len(list(takes.glob("*.mp4"))) == 2


def test_folders_of_images_are_takes_or_one_take():
    for name in "ab":
        write_video(f"set/{name}/", map(scene, range(2)), codec=None, crf=None)
    batch = evinterp.slowmo(["set", "gone"], factor=1)
    assert [summary.output.name for summary in batch.results.values()] == ["a-slowmo.mp4", "b-slowmo.mp4"]
    assert "no such file" in batch.failures[Path("gone")]
    write_video("set/a/preview.mp4", [scene(0)])
    assert evinterp.slowmo("set/a", output="one.mp4", factor=1).frames == 2


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("takes -o a.mp4", "need a folder"),
        ("takes -o takes/notes.txt", "need a folder"),
        ("takes --save-times t.csv", "--save-times"),
        ("takes --events takes/a.mkv", "one video"),
        ("takes other/A.mov", "one name"),
        ("takes --codec vp3", "--codec"),
        ("takes --start x", "--start"),
        ("takes --frames takes/a.mkv", "both give frames"),
        ("empty", "no recordings"),
        ("", "no input"),
    ],
)
@pytest.mark.parametrize("command", ["slowmo", "deblur"])
def test_refusals(command, arguments, cause, takes, refusal):
    Path("empty").mkdir()
    assert cause in refusal(command, *arguments.split())


def test_eval_gives_a_row_for_each_take_and_the_mean(takes, run):
    rows = [line.split() for line in run("eval", takes).splitlines() if "plain blend" in line]
    assert [row[0] for row in rows] == ["[red]c.mkv", "a.mkv", "Mean"] and Path("a-eval.png").exists()
    assert float(rows[2][3]) == pytest.approx((float(rows[0][3]) + float(rows[1][3])) / 2, abs=0.011)


def test_eval_finds_each_truth_by_name(takes):
    write_video("truths/a/", map(scene, range(0, 10, 2)), codec=None, crf=None)
    result = invoke("eval", takes, "--truth", "truths", "--json", "-o", "pictures/")
    facts = json.loads(result.stdout)
    assert result.exit_code == 1 and "nothing named [red]c" in facts["failures"][str(takes / "[red]c.mkv")]
    assert facts["scores"] == facts["results"][str(takes / "a.mkv")]["scores"]
