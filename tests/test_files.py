import os
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import evinterp
from evinterp.files import Output
from tests.conftest import read_video


@pytest.fixture
def video(clip):
    return Path(shutil.copy(clip, "a.mkv"))


def write_frames(folder, world, count=3):
    folder.mkdir(parents=True)
    for index in range(count):
        cv2.imwrite(str(folder / f"{index:08d}.png"), world.at(index))


@pytest.mark.parametrize("name", ["new/../a.mkv", "soft.mkv", "hard.mkv", "here/a.mkv", "here/", "new/../"])
@pytest.mark.parametrize("leave", [[], ["--overwrite"]])
def test_no_other_name_for_the_input_replaces_it(name, leave, video, refusal):
    os.symlink(video, "soft.mkv")
    os.symlink(".", "here")
    os.link(video, "hard.mkv")
    assert "replace the input" in refusal("slowmo", "--frames", video, "-o", name, *leave)


@pytest.mark.parametrize("layout", ["time lens", "listed", "linked"])
def test_a_recordings_own_frames_are_not_replaced(layout, world, refusal):
    write_frames(Path("take/images"), world)
    t, x, y, p = np.arange(0, 80_000, 20), *(np.arange(4000) % limit for limit in (96, 64, 2))
    if layout == "time lens":
        np.savez("take/0.npz", t=t, x=x, y=y, p=p)
        Path("take/images/timestamp.txt").write_text("0\n40000\n80000\n")
        given = "--events", "take"
    elif layout == "listed":
        np.savetxt("take/events.txt", np.stack([t / 1e6, x, y, p], 1), "%.6f %d %d %d")
        Path("take/images.txt").write_text("".join(f"{i * 0.04} images/{i:08d}.png\n" for i in range(3)))
        given = "--events", "take/events.txt"
    else:
        Path("links").mkdir()
        for file in Path("take/images").iterdir():
            Path("links", file.name).symlink_to(file.absolute())
        given = "--frames", "links"
    for command, output in ("slowmo", "take/images/"), ("eval", "take/images/00000001.png"):
        assert "replace the input" in refusal(command, *given, "--no-align", "-o", output, "--overwrite")


@pytest.mark.parametrize("command, output", [("eval", "in/scores.png"), ("train", "in/tuned.safetensors")])
def test_no_picture_is_added_to_a_folder_of_frames(command, output, world, refusal):
    write_frames(Path("in"), world, 6)
    assert "one of the frames" in refusal(command, "in", "-o", output)


@pytest.mark.parametrize(
    "name, text",
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile 'a.mp4'\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.2,\na.mp4\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlists_parts_are_not_replaced(name, text, world, refusal):
    with av.open("a.mp4", "w", container_options={"movflags": "frag_keyframe+empty_moov"}) as container:
        stream = container.add_stream("libx264", 25, width=96, height=64)
        for time in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(world.at(time), "rgb24")))
        container.mux(stream.encode())
    Path(name).write_text(text)
    assert "replace the input" in refusal("slowmo", "--frames", name, "-o", "a.mp4", "--overwrite")


def test_a_video_may_be_written_beside_its_frames(world):
    write_frames(Path("in"), world)
    for _ in range(2):
        assert evinterp.slowmo("in", None, "in/slow.mp4", factor=1, overwrite=True).frames == 3


@pytest.mark.parametrize(
    "output, appearing, result",
    [
        ("o.mp4", "o.mp4", "o.new.mp4"),
        ("o.mp4", "o.mp4/a", "o.new.mp4"),
        ("o/", "o/00000001.png", "o.new"),
        ("o/", "o", "o.new"),
    ],
)
def test_what_appears_during_a_run_is_kept_and_so_is_the_result(output, appearing, result, video):
    def appear(*_):
        Path(appearing).parent.mkdir(exist_ok=True)
        Path(appearing).write_text("mine")

    with pytest.raises(evinterp.EvinterpError, match=result):
        evinterp.slowmo(video, None, output, factor=1, progress=appear)
    assert Path(appearing).read_text() == "mine" and len(read_video(Path(result))) == 5


@pytest.mark.parametrize("command, output", [(evinterp.simulate, "o.h5"), (evinterp.evaluate, "o.png")])
def test_other_commands_keep_what_appears(command, output, video):
    with pytest.raises(evinterp.EvinterpError, match="appeared"):
        command(video, output=output, progress=lambda *_: Path(output).write_text("mine"))
    assert Path(output).read_text() == "mine"


def test_an_output_may_replace_its_own_earlier_version():
    output = Output(Path("o.txt"), [], overwrite=False)
    for text in "first", "second":
        with output.staged() as draft:
            draft.write_text(text)
    assert [file.read_text() for file in Path().iterdir()] == ["second"]


def test_names_that_cannot_be_written(video, refusal):
    assert "too long" in refusal("slowmo", "--frames", video, "-o", "o" * 300 + ".mp4")
    assert "no such file" in refusal("slowmo", "--frames", "o" * 300 + ".mp4")
    os.mkfifo("pipe.mp4")
    assert "pipe" in refusal("slowmo", "--frames", video, "-o", "pipe.mp4", "--overwrite")
