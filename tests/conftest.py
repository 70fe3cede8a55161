from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from evinterp.api.demo import BouncingBall
from evinterp.cli import app
from evinterp.video.reader import open_frames
from tests.rigs import World, write_video

CPU = torch.device("cpu")


def read_video(path):
    frames = open_frames(path)
    return list(frames.read(0, len(frames)))


def psnr(images, truths):
    errors = [np.mean((image.astype(float) - truth) ** 2) for image, truth in zip(images, truths, strict=True)]
    return float(np.mean(10 * np.log10(255**2 / (np.array(errors) + 0.01))))


def write_stamped(path, images, stamps_ms, rotation=0):
    """A lossless video with the given presentation times."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", 25, options={"crf": "0"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *images[0].shape[:2], "rgb24"
        stream.time_base = context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for image, stamp in zip(images, stamps_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Runs a command that must succeed, and gives what it printed."""

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def refusal(tmp_path):
    """Runs a command that must fail in one line and change no file, and gives that line."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refusal(*arguments):
        before = contents()
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 1, result.output
        assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
        assert contents() == before
        return result.stderr

    return refusal


@pytest.fixture(scope="session")
def ball(tmp_path_factory):
    """Four frames and the events of a ball that bounces between each two."""
    path = tmp_path_factory.mktemp("ball") / "ball.aedat4"
    BouncingBall().record(path, periods=3)
    return path


@pytest.fixture(scope="session")
def world():
    return World(1, (64, 96), speed=4)


@pytest.fixture(scope="session")
def clip(tmp_path_factory, world):
    """Five frames of `world`, lossless."""
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mkv", map(world.at, range(5)), 25, "ffv1")
