"""FFmpeg's motion-compensated interpolation, which the benchmark compares with."""

import time
from fractions import Fraction

import av
import av.filter


def minterpolate(video, output, factor):
    """Frames a second, encoded as evinterp encodes. No start-up is counted."""
    start = time.perf_counter()
    with av.open(video) as source, av.open(output, "w") as sink:
        stream, graph, count = source.streams.video[0], av.filter.Graph(), 0
        motion = graph.add(
            "minterpolate", f"fps={stream.average_rate * factor}:mi_mode=mci:mc_mode=aobmc:me_mode=bidir:vsbmc=1"
        )
        graph.link_nodes(graph.add_buffer(template=stream), motion, graph.add("buffersink")).configure()
        encoder = sink.add_stream(
            "libx264",
            25,
            width=stream.codec_context.width,
            height=stream.codec_context.height,
            options={"preset": "veryfast", "crf": "17"},
        )
        for frame in source.decode(stream):
            graph.push(frame)
            while True:
                try:
                    made = graph.pull()
                except av.BlockingIOError:
                    break
                made.pts, made.time_base, count = count, Fraction(1, 25), count + 1
                sink.mux(encoder.encode(made))
        sink.mux(encoder.encode())
    return count / (time.perf_counter() - start)
