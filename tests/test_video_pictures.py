"""Pictures are read as a player shows them, and written with their alpha."""

import struct
import threading
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import evinterp
from evinterp import EvinterpError
from evinterp.media import DisplayInfo
from evinterp.video import images as folders
from evinterp.video import pool, writer
from evinterp.video.image_files import write_png
from evinterp.video.names import natural_order
from evinterp.video.reader import open_frames
from evinterp.video.writer import Destination
from tests.conftest import psnr, read_video
from tests.videos import HEIGHT, WIDTH, assert_any_range_matches, encode, field_coded, join, moments, scene, woven


def write(name, images, codec=None, rate=25):
    return Destination.plan(name, "", [], True, codec).write(images, Fraction(rate), DisplayInfo())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_all_eight_display_matrices(name, degrees, mirrored):
    def prepare(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frames = open_frames(encode(name, [scene(0)], "libx264rgb", pixels="rgb24", crf="0", prepare=prepare))
    expected = np.rot90(scene(0), degrees // 90)[:, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(next(frames.read(0, 1)), expected)
    assert frames.size == expected.shape[:2]
    assert frames.display.pixel_aspect == (Fraction(1, 2) if degrees % 180 else 2)


@pytest.mark.parametrize("degrees", [20, -30, 100, 200])
@pytest.mark.parametrize("mirrored", [False, True])
def test_other_angles(degrees, mirrored):
    image = np.ascontiguousarray(scene(0)[:, :HEIGHT])
    path = encode("a.mp4", [image], prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    turned = cv2.warpAffine(image, cv2.getRotationMatrix2D((23.5, 23.5), degrees, 1), (HEIGHT, HEIGHT))
    assert psnr([read_video(path)[0][12:-12, 12:-12]], [turned[:, :: -1 if mirrored else 1][12:-12, 12:-12]]) > 25


def interlaced(name, span, codec="mpeg2video", order="tff", **options):
    images = [woven(scene(moment), scene(moment + 1), order == "tff") for moment in span[::2]]
    return encode(name, images, codec, fields=order, **options)


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("name, codec", [("a.mpg", "mpeg2video"), ("a.mp4", "libx264"), ("a.m2ts", "libx264")])
def test_each_field_becomes_a_frame(name, codec, order):
    frames, images = assert_any_range_matches(interlaced(name, range(40), codec, order, bf="2"))
    assert moments(images) == list(range(40)) and psnr(images, map(scene, range(40))) > 25
    assert frames.rate == 50 and (np.diff(frames.times_us) == 20_000).all()
    assert len(frames.notes) == 1 and "interlaced" in frames.notes[0]


@pytest.mark.parametrize("name", ["a.ts", "a.mp4", "a.mkv", "fields.h264"])
def test_fields_in_packets_of_their_own(name):
    lumas = [scene(moment)[:32, :, 0] for moment in range(36)]
    frames, images = assert_any_range_matches(field_coded(name, lumas))
    assert [
        np.argmax([np.corrcoef(image[..., 0].flat, each.flat)[0, 1] for each in lumas]) for image in images
    ] == list(range(36))
    assert frames.rate == 50 and (np.diff(frames.times_us) == 20_000).all() and len(frames.notes) == 1


def test_field_order_size_and_scanning_may_change_midway():
    whole = encode("0.ts", map(scene, range(0, 12, 2)), "mpeg2video")
    wide = [cv2.resize(woven(scene(m), scene(m + 1)), (2 * WIDTH, HEIGHT)) for m in range(36, 48, 2)]
    parts = interlaced("1.ts", range(12, 24)), interlaced("2.ts", range(24, 36), order="bff")
    frames, images = assert_any_range_matches(
        join("a.ts", whole, *parts, encode("3.ts", wide, "mpeg2video", fields="tff")), trials=20
    )
    assert moments(images) == [*np.repeat(range(0, 12, 2), 2), *range(12, 48)] and frames.fields == 2


def test_progressive_frames_flagged_as_interlaced_stay_whole():
    frames, images = assert_any_range_matches(encode("a.ts", map(scene, range(12)), fields="tff"))
    assert moments(images) == list(range(12)) and frames.rate == 25 and not frames.notes


@pytest.mark.parametrize("fields", [1, 2])
def test_one_small_mover_tells_interlaced_from_progressive(fields):
    def shot(moment):
        return cv2.circle(np.vstack([scene(0), scene(50)] * 2), (8 + 2 * moment, 30), 5, (255, 255, 255), -1)

    images = [woven(shot(moment), shot(moment + fields - 1)) for moment in range(0, 24, 2)]
    assert open_frames(encode("a.ts", images, fields="tff")).fields == fields


@pytest.mark.parametrize("pixels, codec", [("uyvy422", "rawvideo"), ("yuv422p10le", "prores_ks")])
def test_deinterlacing_keeps_colours(pixels, codec):
    def read(name, order):
        def prepare(stream):
            stream.codec_context.colorspace, stream.codec_context.field_order = 1, order

        image = np.full((HEIGHT, WIDTH, 3), (200, 40, 40), np.uint8)
        return read_video(encode(name, [image] * 2, codec, pixels=pixels, prepare=prepare, **flags[order]))

    flags = {1: {}, 2: {"fields": "tff"}}
    whole, fields = read("a.mov", 1), read("b.mov", 2)
    assert len(fields) == 4
    np.testing.assert_allclose(fields[1], whole[0], atol=np.iinfo(whole[0].dtype).max / 100)


def test_a_lone_interlaced_frame():
    assert moments(read_video(interlaced("a.mp4", range(2), "libx264"))) == [0, 1]


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_the_factor_and_the_rate_count_stored_frames(factor):
    path = interlaced("a.mpg", range(8))
    summary = evinterp.slowmo(path, factor=factor)
    assert (summary.frames, summary.fps) == (4 * factor, 25)
    assert moments(read_video(summary.output)[::factor]) == [0, 2, 4, 6]


def test_other_commands_count_stored_frames():
    path = interlaced("a.mpg", range(8))
    assert moments(evinterp.deblur_frames(path, shutter=0)) == [0, 2, 4, 6]
    assert [evinterp.info(path)["frames"][key] for key in ("count", "fps")] == [4, 25]
    Path("times.txt").write_text("0\n0.1\n0.2\n0.3\n")
    assert moments(evinterp.slowmo_frames(path, factor=2, timestamps="times.txt")) == list(range(8))


def transparent(moment, dtype=np.uint8):
    alpha = np.tile(np.linspace(0, 255, WIDTH).astype(np.uint8), (HEIGHT, 1))
    return np.dstack([scene(moment), alpha]).astype(dtype) * dtype(np.iinfo(dtype).max // 255)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("name, codec", [("a/", "PNG"), ("a.mkv", "ffv1"), ("a.avi", "ffv1"), ("a.mov", "prores")])
def test_alpha_is_written_and_read_back(name, codec, dtype):
    given = [transparent(moment, dtype) for moment in range(3)]
    written = write(name, given)
    assert written.encoding.startswith(codec) and not written.notes and open_frames(Path(name)).has_alpha
    images = np.array(read_video(Path(name)))
    errors = np.abs(images / np.iinfo(images.dtype).max - np.array(given) / np.iinfo(dtype).max) * 255
    assert (errors.mean() < 1.5 and errors[..., 3].max() < 1) if codec == "prores" else not errors.any()
    assert images[..., -1, 3].min() == np.iinfo(images.dtype).max and not images[..., 0, 3].any()


def test_a_codec_without_alpha_shows_black_and_says_so():
    (note,) = write("a.mp4", [transparent(0)]).notes
    assert "h264 cannot hold transparency" in note
    assert psnr(read_video(Path("a.mp4")), [scene(0) * (transparent(0)[..., 3:] / 255)]) > 25


@pytest.mark.parametrize(
    "name, codec, pixels",
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mov", "qtrle", "argb"),
        ("a.mov", "png", "rgba"),
        ("a.mkv", "ffv1", "ya8"),
    ],
)
def test_alpha_in_other_codecs(name, codec, pixels):
    frames, images = assert_any_range_matches(encode(name, map(transparent, range(14)), codec, pixels=pixels), 2)
    assert frames.has_alpha and psnr([image[..., 3] for image in images], [transparent(0)[..., 3]] * 14) > 35
    assert pixels != "ya8" or (images[0][..., 0] == images[0][..., 2]).all()


@pytest.mark.parametrize("name", ["a/", "a.mkv", "a.mov"])
def test_alpha_counts_only_if_some_frame_is_transparent(name):
    opaque = np.dstack([scene(0), np.full((HEIGHT, WIDTH), 255, np.uint8)])
    write(name, [opaque] * 3)
    assert read_video(Path(name))[0].shape[2] == 3
    write(name, [opaque, opaque, transparent(0)])
    assert read_video(Path(name))[0].shape[2] == 4


def test_a_folder_may_mix_files_with_and_without_alpha():
    Path("a").mkdir()
    write_png(Path("a/0.png"), scene(0))
    cv2.imwrite("a/1.webp", transparent(0)[..., [2, 1, 0, 3]])
    encode("a/2.png", [transparent(0)], "png", pixels="ya8", muxer={"update": "1"})
    palette = np.array([[0, 0, 0, 0], [255, 9, 99, 199]] * 128, np.uint8)  # alpha first
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = HEIGHT, WIDTH, "pal8"
    frame = av.VideoFrame.from_ndarray((np.eye(HEIGHT, WIDTH, dtype=np.uint8), palette), "pal8")
    Path("a/3.png").write_bytes(bytes((encoder.encode(frame) + encoder.encode())[0]))
    first, webp, grey, paletted = read_video(Path("a"))
    assert (first[..., :3] == scene(0)).all() and (first[..., 3] == 255).all()
    assert (webp[:, 1:] == transparent(0)[:, 1:]).all() and np.allclose(grey[..., 3], webp[..., 3], atol=1)
    assert paletted[0, 0].tolist() == [9, 99, 199, 255] and paletted[0, 1, 3] == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("premultiplied", [False, True])
def test_tiff_alpha_comes_out_straight(dtype, premultiplied):
    scale = np.iinfo(dtype).max // 255
    pixel = np.array([100, 50, 20, 128] if premultiplied else [200, 100, 40, 128], dtype) * dtype(scale)
    tags = {256: 1, 257: 1, 258: 8 * pixel.itemsize, 262: 2, 273: 8, 277: 4, 279: pixel.nbytes, 338: 2 - premultiplied}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    Path("a").mkdir()
    Path("a/0.tif").write_bytes(b"II*\0\x10\0\0\0" + pixel.tobytes().ljust(8) + b"\x08\0" + table + bytes(4))
    np.testing.assert_allclose(read_video(Path("a"))[0][0, 0] / scale, [200, 100, 40, 128], atol=1)


@pytest.mark.parametrize(
    "names",
    [
        "1.0 1.05 1.1 1.15 1.2",
        "0.5 1 1.5 2",
        "t_-0.5 t_-0.25 t_0.0 t_0.25",
        "0.0 5e-05 0.0001 0.00015",
        "cam0-9.95s cam0-10.0s cam0-10.05s cam0-10.1s",
        "frame-1 frame-2 frame-10",
        "take1.8 take1.9 take1.10 take1.11 take2.1",
        "5.900000000 5.950000000 6.0 6.50000000 6.100000000",  # seconds and unpadded nanoseconds
        "1_0.5 2_0.25 10_0.1",
        "a2 a10 b1",
    ],
)
def test_images_are_ordered_by_count_or_time(names):
    paths = [Path(f"{name}.png") for name in names.split()]
    assert natural_order(reversed(paths)) == paths


@pytest.mark.parametrize("seed", range(20))
def test_any_times_as_names_are_ordered(seed):
    random = np.random.default_rng(seed)
    steps = 10 ** random.uniform(-3, 0) * random.uniform(0.8, 1.2, int(random.integers(4, 60)))
    times = (random.choice([0, 7, 1.7e9]) + np.cumsum(steps)).tolist()
    paths = [Path(f"{round(time, 4 + seed % 3)}.png") for time in times]
    assert natural_order(random.permutation(paths).tolist()) == paths


@pytest.mark.parametrize("name, codec, rate", [("a.m4v", "hevc", 25), ("a.mp4", "av1", 1000), ("a.webm", "av1", 480)])
def test_awkward_codecs_and_containers(name, codec, rate):
    write(name, map(scene, range(10)), codec, rate)
    frames = open_frames(Path(name))
    assert moments(frames.read(0, len(frames))) == list(range(10)) and frames.rate == pytest.approx(rate, rel=1e-4)
    np.testing.assert_allclose(frames.times_us, np.arange(10) * 1e6 / rate, atol=1)


def test_a_picture_too_small_for_the_codec_is_named_as_the_cause():
    with pytest.raises(EvinterpError, match="hevc needs 16 pixels"):
        write("a.mp4", [scene(0)[:8]], "hevc")


def test_images_are_coded_side_by_side_and_only_a_few_ahead(monkeypatch):
    monkeypatch.setattr(pool, "THREADS", 2)
    pairs, coded = threading.Barrier(2, timeout=30), []

    def in_pairs(work):
        def paired(*arguments, **options):
            if threading.current_thread() is not threading.main_thread():
                pairs.wait()
                coded.append(arguments[0])
            return work(*arguments, **options)

        return paired

    def images():
        for moment in range(20):
            assert moment - len(coded) <= 3
            yield scene(moment)

    monkeypatch.setattr(writer, "write_png", in_pairs(writer.write_png))
    monkeypatch.setattr(folders, "read_image", in_pairs(folders.read_image))
    write("a/", images())
    for moment, image in enumerate(open_frames(Path("a")).read(0, 20)):
        assert (image == scene(moment)).all() and len(coded) - 20 - moment <= 3
    assert len(coded) == 40
