"""Writes one set of events and frames in every supported layout, without using evinterp's own writers."""

import struct
from datetime import timedelta
from functools import partial

import cv2
import dv_processing as dv
import h5py
import hdf5plugin
import numpy as np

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


def evt2(folder, triggers=()):
    words = [
        (t, 8 << 28 | t >> 6, p << 28 | (t & 63) << 22 | x << 11 | y) for t, x, y, p in zip(T, X, Y, P, strict=True)
    ]
    words += [(t, 8 << 28 | t >> 6, 10 << 28 | (t & 63) << 22 | 1) for t in triggers]
    (folder / "events.raw").write_bytes(
        b"% evt 2.0\n% end\n" + np.array(sorted(words, key=lambda row: row[0]))[:, 1:].astype("<u4").tobytes()
    )
    return folder / "events.raw"


def evt3(folder):
    words = np.stack([8 << 12 | T >> 12, 6 << 12 | T & 4095, Y, 2 << 12 | P << 11 | X], 1).astype("<u2")
    (folder / "events.raw").write_bytes(
        f"% evt 3.0\n% format EVT3;height={HEIGHT};width={WIDTH}\n% end\n".encode() + words.tobytes()
    )
    return folder / "events.raw"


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
}
ALL = WITH_FRAMES | {
    "dsec": _layout(columns("events/", (T - 900_000).astype("u4")) | {"t_offset": 900_000}, **hdf5plugin.Blosc("zstd")),
    "eds": _layout(columns("")),
    "nanoseconds": _layout(columns("a/b/", T * 1000, ["Timestamp", "X", "Y", "Polarity"])),
    "records": _layout({"CD/events": np.rec.fromarrays([X, Y, P, T], names=list("xypt"))}),
    "csv": metavision_csv,
    "evt2": evt2,
    "evt3": evt3,
}
