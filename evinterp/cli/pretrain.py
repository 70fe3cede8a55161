from pathlib import Path
from typing import Annotated

from typer import Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import say, say_notes, say_train_state, training_progress


def pretrain(
    photos: Annotated[Path, Option(metavar="FOLDER", help="Still photos to make scenes from.")],
    footage: Annotated[Path | None, Option(metavar="FOLDER", help="Ordinary videos, for real motion.")] = None,
    model: Annotated[str, Option(metavar="NAME", help="The network: slowmo, deblur, mixer or shutter.")] = "slowmo",
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    output: options.WeightsOutput = None,
    overwrite: options.Overwrite = False,
    scratch: Annotated[
        bool, Option("--scratch", help="Begin from random weights, not the shipped or given ones.")
    ] = False,
    sizes: Annotated[
        str | None, Option(metavar="LIST", help="Resize the network, as refine_width=64,refine_blocks=3.")
    ] = None,
    freeze: Annotated[
        str | None, Option(metavar="LIST", help="Stages to leave as they are, as trajectory,lock.")
    ] = None,
    rate: Annotated[float, Option(min=1e-6, max=0.1, help="The highest learning rate.")] = 0.005,
    size: Annotated[int, Option(help="The side of a training crop, in pixels.")] = 128,
    batch: Annotated[int, Option(min=1, max=1024, help="Crops per step.")] = 6,
    reuse: Annotated[float, Option(min=1, help="How many crops each generated scene serves.")] = 10,
    validation_scenes: Annotated[int, Option(min=1, max=4096, help="Held-out scenes to score on.")] = 128,
    weights: options.Weights = None,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Train a network on generated scenes: the recipe behind the shipped weights."""
    from evinterp.inference.devices import choose_device
    from evinterp.training import loop

    say_notes(choose_device(device).notes, quiet or loop.rank() > 0)
    with training_progress(quiet) as progress:
        path, state = evinterp.pretrain(
            photos=photos,
            footage=footage,
            model=model,
            minutes=minutes,
            steps=steps,
            seed=seed,
            resume=resume,
            output=output,
            overwrite=overwrite,
            scratch=scratch,
            sizes=sizes,
            freeze=freeze,
            rate=rate,
            size=size,
            batch=batch,
            reuse=reuse,
            validation_scenes=validation_scenes,
            weights=weights or (),
            device=device,
            progress=progress,
        )
    if loop.rank() == 0:
        say_train_state(state, quiet)
        say(f"Wrote {path}.", quiet)
