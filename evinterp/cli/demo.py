import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import FrameProgress, say, say_notes


def demo(
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """See it work, with no files or network: a bouncing ball with and without events."""
    with FrameProgress(quiet) as progress:
        result = evinterp.demo(output=output, overwrite=overwrite, device=device, progress=progress)
    say_notes(result.notes, quiet)
    say(f"Wrote {result.output}: input, events, without events, with events.", quiet)
    say(
        f"Against the true frames: {result.psnr_without_events:.1f} dB without events, "
        f"{result.psnr_with_events:.1f} dB with them.",
        quiet,
    )
