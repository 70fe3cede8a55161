import errno
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import evinterp
from evinterp import EvinterpError
from evinterp.media import DisplayInfo
from evinterp.video import writer
from evinterp.video.reader import open_frames
from tests.conftest import psnr, read_video, write_stamped
from tests.rigs import World, write_video


def flat(colour, dtype=np.uint8, size=(64, 96)):
    return np.full((*size, len(colour)), np.array(colour) * (np.iinfo(dtype).max // 255), dtype)


@pytest.mark.parametrize("display", [DisplayInfo(1), DisplayInfo(6), DisplayInfo(9, 9, 16)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colours_survive_a_round_trip(display, dtype):
    colours = [(200, 40, 40), (128, 128, 128), (20, 180, 220), (250, 250, 250), (5, 5, 5)]
    path = write_video(Path("a.mp4"), [flat(colour, dtype) for colour in colours], codec=None, crf=0, display=display)
    assert open_frames(path).display == display
    for image, colour in zip(read_video(path), colours, strict=True):
        assert image.dtype == dtype
        np.testing.assert_allclose(image.mean((0, 1)) * 255 / np.iinfo(dtype).max, colour, atol=1.01)


def test_the_written_matrix_is_the_tagged_one():
    with av.open(str(write_video(Path("a.mp4"), [flat((200, 40, 40))], crf=0))) as video:
        frame = next(video.decode(video=0))
        assert frame.colorspace == 1
        assert abs(int(frame.to_ndarray()[0, 0]) - (16 + 219 / 255 * (0.2126 * 200 + 0.7874 * 40))) <= 1


def test_full_range_input_is_read_as_such():
    with av.open("in.mp4", "w") as video:
        stream = video.add_stream("libx264", 25, options={"crf": "0"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = 32, 32, "yuvj420p"
        planes = np.vstack([np.full((32, 32), 10, np.uint8), np.full((16, 32), 128, np.uint8)])
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuvj420p")), *stream.encode()])
    assert (read_video(Path("in.mp4"))[0] == 10).all()


def test_no_brightness_pulse(clip):
    """ProRes codes each frame alone. In so small a clip, H.264's prediction shifts means by up to half a level."""
    evinterp.slowmo(clip, output="out.mov", factor=4, codec="prores")
    means = np.array([image.mean() / np.iinfo(image.dtype).max * 255 for image in read_video(Path("out.mov"))])[:17]
    assert abs((means - np.interp(range(17), range(0, 17, 4), means[::4])).mean()) < 0.2


@pytest.mark.parametrize(
    "codec, suffix", [("h264", "mov"), ("hevc", "mp4"), ("av1", "webm"), ("prores", "mov"), ("ffv1", "mkv")]
)
def test_codecs(codec, suffix, clip):
    summary = evinterp.slowmo(clip, output=f"out.{suffix}", factor=1, codec=codec)
    images = [image >> 8 * (image.itemsize - 1) for image in read_video(summary.output)]
    assert summary.encoding.startswith(codec) and psnr(images, read_video(clip)) > 25


def test_odd_size_depth_tags_aspect_and_rate_are_kept():
    display, scene = DisplayInfo(9, 9, 18, Fraction(4, 3)), World(0, (45, 67))
    write_video(
        Path("in.mp4"),
        (scene.at(time) * np.uint16(257) for time in range(3)),
        Fraction(30000, 1001),
        "hevc",
        display=display,
    )
    summary = evinterp.slowmo("in.mp4", factor=2)
    frames = open_frames(summary.output)
    assert summary.encoding == "hevc yuv444p10le"
    assert (frames.size, frames.display, frames.rate, len(frames)) == ((45, 67), display, Fraction(30000, 1001), 6)


def test_rotation_is_applied(world):
    write_stamped("in.mp4", [world.at(0)] * 2, [0, 40], rotation=90)
    np.testing.assert_array_equal(next(evinterp.slowmo_frames("in.mp4")), np.rot90(world.at(0)))


def test_image_folders_keep_natural_order_and_grey(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (10, 2, 1):
        cv2.imwrite(f"in/Frame{number}.PNG", flat([number]))
    evinterp.slowmo("in", output="out/", factor=1)
    written = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(Path("out").iterdir())]
    assert [image[0, 0] for image in written] == [1, 2, 10]


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_start_and_end_seek(name):
    write_video(Path(name), (flat([index // 2] * 3) for index in range(400)), Fraction(30000, 1001), crf=1)
    images = list(evinterp.slowmo_frames(name, factor=1, start=300 * 1001 / 30000, end=310 * 1001 / 30000))
    np.testing.assert_array_equal(images, read_video(Path(name))[300:310])


def with_tone(path, images):
    with av.open(path, "w") as container:
        video, audio = container.add_stream("libx264", 25), container.add_stream("aac", 44_100, layout="mono")
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        for image in images:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        time = np.arange(44_100 * len(images) // 25) / 44_100
        tone = av.AudioFrame.from_ndarray(
            (np.sin(2 * np.pi * 440 * time) * (time > 0.4) / 2).astype("f4")[None], "fltp", "mono"
        )
        tone.sample_rate, tone.pts = 44_100, 0
        container.mux([*audio.encode(tone), *video.encode(), *audio.encode()])


@pytest.mark.parametrize(
    "options, seconds, onset",
    [({"factor": 2, "fps": 50}, 0.8, 0.4), ({"factor": 3}, 2.4, 1.2), ({"factor": 1, "start": 0.2}, 0.6, 0.2)],
)
def test_sound_keeps_its_pitch_and_its_place(options, seconds, onset):
    with_tone("in.mp4", [flat((9, 9, 9), size=(16, 16))] * 20)
    with av.open(str(evinterp.slowmo("in.mp4", **options).output)) as video:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
        rate = video.streams.audio[0].codec_context.sample_rate
    assert len(samples) / rate == pytest.approx(seconds, abs=0.05)
    assert np.argmax(np.abs(samples) > 0.2) / rate == pytest.approx(onset, abs=0.12 * onset)
    assert np.abs(np.fft.rfft(samples, rate * 4)).argmax() / 4 == pytest.approx(440, abs=8)
    assert not open_frames(evinterp.slowmo("in.mp4", output="mute.mp4", factor=1, audio=False).output).has_sound


@pytest.mark.parametrize("output", ["out.mp4", "out/"])
def test_an_interrupt_leaves_a_playable_file_that_says_so(output, clip):
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="first 5 frames"):
        evinterp.slowmo(clip, output=output, progress=interrupt)
    (left,) = Path().iterdir()
    assert "partial" in left.name and len(read_video(left)) == 5


def test_a_title_that_is_not_utf8_does_no_harm():
    with av.open("in.mkv", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("ffv1", 25, width=16, height=16)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(flat((9, 9, 9), size=(16, 16)), "rgb24")))
        container.mux(stream.encode())
    Path("latin.mkv").write_bytes(Path("in.mkv").read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert len(read_video(Path("latin.mkv"))) == 1


def test_a_full_disk_leaves_nothing_and_keeps_the_old_output(clip, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.mp4").write_text("precious")
    monkeypatch.setattr(writer.Encoder, "write", full)
    with pytest.raises(EvinterpError, match="No space"):
        evinterp.slowmo(clip, output="out.mp4", overwrite=True)
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_overwriting_a_folder_replaces_only_its_frames(clip):
    evinterp.slowmo(clip, output="out/", factor=2)
    Path("out/notes.txt").write_text("mine")
    evinterp.slowmo(clip, output="out/", factor=1, overwrite=True)
    assert len(list(Path("out").iterdir())) == 6 and Path("out/notes.txt").exists()


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_corrupt_video_ends_in_a_result_or_a_clear_error(name, world):
    intact, random = write_video(Path(name), map(world.at, range(12))).read_bytes(), np.random.default_rng(0)
    for trial in range(24):
        data, where = bytearray(intact), int(random.integers(len(intact)))
        data[where : [None, where + 400, where + 1][trial % 3]] = [b"", bytes(400), bytes([data[where] ^ 16])][
            trial % 3
        ]
        Path(name).write_bytes(data)
        try:
            assert read_video(Path(name))
        except EvinterpError as error:
            assert name in str(error)
