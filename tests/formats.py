"""Writes one set of events and frames in every supported layout, without using evinterp's own writers."""

import struct
from datetime import timedelta
from functools import partial

import cv2
import dv_processing as dv
import h5py
import hdf5plugin
import numpy as np

from tests import bags, encoders

HEIGHT, WIDTH, COUNT = 260, 346, 6000
_random = np.random.default_rng(0)
T = np.sort(_random.integers(1_000_000, 1_120_000, COUNT))
X, Y, P = _random.integers(WIDTH, size=COUNT), _random.integers(HEIGHT, size=COUNT), _random.integers(2, size=COUNT)
FRAME_TIMES = np.array([1_010_000, 1_050_000, 1_090_000])
IMAGES = [
    np.add.outer(np.arange(HEIGHT) // 4, np.arange(WIDTH) // 4 + 20 * index).astype(np.uint8) for index in range(3)
]


def store(rows=slice(None)):
    events = dv.EventStore()
    for t, x, y, p in zip(T[rows].tolist(), X[rows].tolist(), Y[rows].tolist(), P[rows].tolist(), strict=True):
        events.push_back(t, x, y, bool(p))
    return events


def aedat4(folder, compression="LZ4", images=IMAGES, triggers=()):
    path = folder / "events.aedat4"
    config = dv.io.MonoCameraWriter.DAVISConfig("davis", (WIDTH, HEIGHT), getattr(dv.CompressionType, compression))
    writer = dv.io.MonoCameraWriter(str(path), config)
    writer.setPackagingCount(500)
    for part, (time, image) in enumerate(zip(FRAME_TIMES.tolist(), images, strict=True)):
        writer.writeEvents(store(slice(part * 2000, part * 2000 + 2000)))
        frame = dv.Frame(time - 1000, image)
        frame.exposure = timedelta(microseconds=2000)
        writer.writeFrame(frame)
    for time in triggers:
        writer.writeTrigger(dv.Trigger(time, dv.TriggerType.EXTERNAL_SIGNAL_RISING_EDGE))
    return path


def hdf5(folder, content, **options):
    with h5py.File(folder / "events.h5", "w") as file:
        for name, values in content.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) else {}))
    return folder / "events.h5"


def columns(prefix, t=T, names="txyp"):
    return dict(
        zip((prefix + name for name in names), (t, X.astype("u2"), Y.astype("u2"), P.astype("i1")), strict=True)
    )


def hqf(folder, exposures=False):
    path = hdf5(folder, columns("events/", T / 1e6, ["ts", "xs", "ys", "ps"]))
    with h5py.File(path, "a") as file:
        file.attrs["sensor_resolution"] = HEIGHT, WIDTH
        for index, (time, image) in enumerate(zip(FRAME_TIMES / 1e6, IMAGES, strict=True)):
            stored = file.create_dataset(f"images/image{index:09d}", data=image)
            stored.attrs["timestamp"] = time
            if exposures:
                stored.attrs.update(exposure_start=time - 0.001, exposure_end=time + 0.001)
    return path


def ddd(folder):
    def row(kind, payload):
        return [
            np.frombuffer(part, np.uint8)
            for part in (b"0", struct.pack("<hhiiiiii", kind, 1, 8, 4, 0, 1, 1, 1), payload)
        ]

    rows = [row(1, np.stack([X << 17 | Y << 2 | P << 1 | 1, T], 1).astype("<u4").tobytes())]
    for time, image in zip(FRAME_TIMES, IMAGES, strict=True):
        rows.append(
            row(
                2,
                struct.pack("<9I", 1, 0, 0, time - 1000, time + 1000, WIDTH, HEIGHT, 0, 0)
                + (image.astype("<u2") << 8).tobytes(),
            )
        )
    with h5py.File(folder / "events.h5", "w") as file:
        data = file.create_dataset("dvs/data", (len(rows) + 2, 3), h5py.vlen_dtype(np.uint8))
        for index, parts in enumerate(rows):
            for column, part in enumerate(parts):
                data[index, column] = part
    return folder / "events.h5"


def time_lens(folder, events, images, names, scale=1):
    root = folder / "take"
    for name in (events, images):
        (root / name).mkdir(parents=True)
    for index, rows in enumerate(np.array_split(np.arange(COUNT), 12)):
        x, y = ((axis[rows] * scale).astype("u2" if scale > 1 else "f4") for axis in (X, Y))
        np.savez(root / events / f"{index}.npz", **dict(zip(names, (T[rows], x, y, P[rows]), strict=True)))
    for index, image in enumerate(IMAGES):
        cv2.imwrite(str(root / images / f"{index:06d}.png"), image)
    np.savetxt(root / images / "timestamp.txt", FRAME_TIMES, "%d")
    return root


def rpg(folder):
    np.savetxt(folder / "events.txt", np.stack([T / 1e6, X, Y, P], 1), "%.9f %d %d %d")
    for index, image in enumerate(IMAGES):
        cv2.imwrite(str(folder / f"{index}.png"), image)
    (folder / "images.txt").write_text(
        "".join(f"{time / 1e6:.9f} {index}.png\n" for index, time in enumerate(FRAME_TIMES))
    )
    return folder / "events.txt"


def metavision_csv(folder):
    np.savetxt(folder / "events.csv", np.stack([X, Y, P, T], 1), "%d", ",")
    return folder / "events.csv"


def raw(folder, header, words):
    (folder / "events.raw").write_bytes(header.encode() + words.tobytes())
    return folder / "events.raw"


def evt2(folder, triggers=(), header="% evt 2.0\n% end\n"):
    return raw(folder, header, encoders.evt2(T, X, Y, P, [(time, 0) for time in triggers]))


def evt21(folder, legacy=False, header="% format EVT21\n% geometry 346x260\n% end\n"):
    words = encoders.evt21(T, X, Y, P)
    return raw(folder, header, words >> 32 | words << 32 if legacy else words)


def evt3(folder, header=f"% evt 3.0\n% format EVT3;height={HEIGHT};width={WIDTH}\n% end\n"):
    return raw(folder, header, encoders.evt3(T, X, Y, P))


def dat(folder):
    header = f"% Data file containing CD events.\n% Version 2\n% Height {HEIGHT}\n% Width {WIDTH}\n\x0c\x08"
    words = np.stack([T, P << 28 | Y << 14 | X], 1).astype("<u4")
    return raw(folder, header, words).rename(folder / "take_cd.dat")


def ecf(folder, events=(T, X, Y, P), length=1024):
    """Metavision's layout, with each of the codec's three modes in turn."""
    kind = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    with h5py.File(folder / "events.hdf5", "w") as file:
        file.attrs["geometry"], count = f"{WIDTH}x{HEIGHT}", len(events[0])
        stored = file.create_dataset(
            "CD/events",
            (count,),
            kind,
            maxshape=(None,),
            chunks=(length,),
            compression=36559,
            allow_unknown_filter=True,
        )
        for number, row in enumerate(range(0, count, length)):
            stored.id.write_direct_chunk(
                (row,), encoders.ecf(*(each[row : row + length] for each in events), number % 3)
            )
    return folder / "events.hdf5"


def matlab(folder):
    """Version 7.3 is HDF5 after 512 bytes of its own, and stores a column as 1 x n."""
    with h5py.File(folder / "events.mat", "w", userblock_size=512) as file:
        file.update({name: values[None].astype(float) for name, values in columns("events/", T / 1e3).items()})
        file["events/t"].attrs["unit"] = np.bytes_(b"ms")
    with (folder / "events.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return folder / "events.mat"


def npy(folder, table):
    np.save(folder / "events.npy", table)
    return folder / "events.npy"


def aedat2(folder, chip="eu.seebetter.ini.chips.davis.Davis346B", images=IMAGES, position=(0, 0), more=(), later=0):
    """Records of address and time. A global shutter reads the reset levels, exposes, and reads the signal."""
    records = [np.stack([HEIGHT - 1 - Y << 22 | WIDTH - 1 - X << 12 | P << 11, T], 1), np.reshape(more, (-1, 2))]
    for time, image in zip(FRAME_TIMES, images, strict=False):
        x, y = np.indices(image.T.shape).reshape(2, -1)
        places = 1 << 31 | HEIGHT - 1 - y - position[1] << 22 | x + position[0] << 12
        readout = np.linspace(0, 5000, len(x)).astype(int)
        records.append(np.stack([places | 1023, time - 6000 + readout], 1))
        records.append(np.stack([places | 1 << 10 | 1023 - 4 * image[y, x].astype(int), time + 1000 + readout], 1))
    records = np.concatenate(records).astype(np.int64) + [0, later]
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: {chip}\r\n" if chip else "")
    return raw(folder, header, records[np.argsort(records[:, 1], kind="stable")].astype(">u4"))


def aedat3(folder, version="3.1", images=IMAGES, position=(0, 0), specials=()):
    def packet(kind, size, payload, spare=0):
        count = len(payload) // size
        return (
            struct.pack("<hhiiiiii", kind, 1, size, 4, 0, count + spare, count, count) + payload + bytes(spare * size)
        )

    flip = version == "3.0"
    words = np.stack([X << 17 | (HEIGHT - 1 - Y if flip else Y) << 2 | P << 1 | 1, T], 1).astype("<u4")
    words = np.insert(words, 5, [0, 0], 0)  # an event that is marked invalid
    packets = [packet(1, 8, part.tobytes(), spare=2) for part in np.array_split(words, 12)] + [packet(3, 36, bytes(36))]
    for time, image in zip(FRAME_TIMES, images, strict=True):
        image = np.atleast_3d(image)
        (height, width, channels), (x, y) = image.shape, position
        place = width, height, x, HEIGHT - y - height if flip else y
        frame = struct.pack("<9i", channels << 1 | 1, 0, 0, time - 1000, time + 1000, *place)
        frame += (image[:: -1 if flip else 1].astype("<u2") << 8).tobytes()
        packets.append(packet(2, len(frame), frame))
    packets += [packet(0, 8, struct.pack("<II", kind << 1 | 1, time)) for kind, time in specials]
    header = f"#!AER-DAT{version}\r\n#Format: RAW\r\n#Source 1: DAVIS346B\r\n" + "#!END-HEADER\r\n" * (not flip)
    return raw(folder, header, np.frombuffer(b"".join(packets), "u1"))


def bag(folder, storage, encoding="dvs_msgs", frames=False, alone=False):
    """With `alone`, the file in a ROS 2 bag's folder."""
    with bags.Bag(folder, storage) as out:
        out.events("/dvs/events", encoding, (T, X, Y, P), (HEIGHT, WIDTH))
        for time, image in zip(FRAME_TIMES.tolist(), IMAGES * frames, strict=False):
            out.image("/dvs/image_raw", time, image)
            out.number("/dvs/exposure", time + 50, 2000)
    return next(out.path.glob(f"*.{storage}")) if alone else out.path


def _layout(content, **options):
    return partial(hdf5, content=content, **options)


WITH_FRAMES = {
    **{
        f"aedat4-{kind}": partial(aedat4, compression=kind) for kind in ("NONE", "LZ4", "LZ4_HIGH", "ZSTD", "ZSTD_HIGH")
    },
    "hqf": hqf,
    "reblur": partial(hqf, exposures=True),
    "mvsec": _layout(
        {
            "davis/left/events": np.stack([X, Y, T / 1e6, 2 * P - 1], 1),
            "davis/left/image_raw": IMAGES,
            "davis/left/image_raw_ts": FRAME_TIMES / 1e6,
        }
    ),
    "v2e": _layout(
        {"events": np.stack([T, X, Y, P], 1).astype("u4"), "frame": IMAGES, "frame_ts": FRAME_TIMES}, compression="gzip"
    ),
    "m3ed": _layout(
        columns("prophesee/left/") | {"ovc/left/data": np.array(IMAGES)[..., None], "ovc/ts": FRAME_TIMES},
        compression="lzf",
    ),
    "ddd": ddd,
    "hs-ergb": partial(time_lens, events="events_aligned", images="images_corrected", names="txyp"),
    "bs-ergb": partial(
        time_lens, events="events", images="images", names=["timestamp", "x", "y", "polarity"], scale=32
    ),
    "rpg": rpg,
    "aedat2": aedat2,
    "aedat3.0": partial(aedat3, version="3.0"),
    "aedat3.1": aedat3,
    "bag-ros1": partial(bag, storage="bag", frames=True),
    "bag-folder": partial(bag, storage="db3", frames=True),
    "bag-sqlite": partial(bag, storage="db3", encoding="libcaer", frames=True, alone=True),
    "bag-mcap": partial(bag, storage="mcap", encoding="libcaer_cmp", frames=True, alone=True),
}
ALL = WITH_FRAMES | {
    "dsec": _layout(columns("events/", (T - 900_000).astype("u4")) | {"t_offset": 900_000}, **hdf5plugin.Blosc("zstd")),
    "eds": _layout(columns("")),
    "nanoseconds": _layout(columns("a/b/", T * 1000, ["Timestamp", "X", "Y", "Polarity"])),
    "records": _layout({"CD/events": np.rec.fromarrays([X, Y, P, T], names=list("xypt"))}),
    "csv": metavision_csv,
    "evt2": evt2,
    "evt2-unnamed": partial(evt2, header="% Date 2018-01-01\n"),
    "evt2.1": evt21,
    "evt2.1-legacy": partial(evt21, legacy=True),
    "evt3": evt3,
    "evt3-unnamed": partial(evt3, header="% Date 2018-01-01\n"),
    "dat": dat,
    "ecf": ecf,
    "matlab": matlab,
    "matlab-matrix": _layout({"data": np.stack([T, X, Y, P]).astype(float)}),
    "v2e-unsigned-off": _layout({"events": np.stack([T, X, Y, 2 * P - 1], 1).astype("u4")}),
    "v2e-aedat2": partial(aedat2, chip=None, images=()),
    "npy-matrix": partial(npy, table=np.stack([X, Y, T / 1e6, 2 * P - 1], 1)),
    "npy-records": partial(npy, table=np.rec.fromarrays([P > 0, Y, X, T / 1e3], names=["on", "y", "x", "t_ms"])),
    "ros1-evt3": partial(bag, storage="bag", encoding="evt3"),
    "ros2-mono": partial(bag, storage="mcap", encoding="mono"),
}
