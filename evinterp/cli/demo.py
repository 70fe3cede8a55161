import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import frame_progress, say


def demo(
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """See it work, with no files or network: a bouncing ball with and without events."""
    given = options.for_api(locals())
    with frame_progress(quiet) as progress:
        result = evinterp.demo(**given, progress=progress)
    say(f"Wrote {result.output}: input, events, without events, with events.", quiet)
    say(
        f"Against the true frames: {result.psnr_without_events:.1f} dB without events, "
        f"{result.psnr_with_events:.1f} dB with them.",
        quiet,
    )
