"""How often `deblur` takes a lens's softness for motion blur, and what that costs."""

import argparse
import math
from pathlib import Path

import cv2
import numpy as np
import torch

import evinterp
from evinterp.simulation.optics import defocused
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng

FRAMES, HEIGHT, WIDTH = 6, 256, 320


def soft_pan(seed, photos):
    """A pan with no motion blur, with and without noise. One in four is in focus."""
    rng = Rng(seed, torch.device("cpu"))
    photo = cv2.imread(str(rng.choice(photos))) if photos else dead_leaves(seed, 512, 512)
    wall = torch.from_numpy(cv2.resize(photo, (512, 512), interpolation=cv2.INTER_AREA)).permute(2, 0, 1)[None].float()
    wall = (defocused(rng, [wall])[0] if seed % 4 else wall)[0].permute(1, 2, 0).contiguous().numpy()
    speed, angle, noise = rng.log_uniform(3, 28), rng.uniform(0, 2 * math.pi), rng.log_uniform(0.3, 4)

    def view(time):
        x, y = (speed * (time - FRAMES / 2) * part for part in (math.cos(angle), math.sin(angle)))
        shift = np.array([[1, 0, x - 96], [0, 1, y - 128]])
        return cv2.warpAffine(wall, shift, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC)

    exposed = np.array([*map(view, range(FRAMES))])
    recorded = exposed + np.random.default_rng(seed).normal(0, noise, exposed.shape)
    return [np.rint(each).clip(0, 255).astype(np.uint8) for each in (recorded, exposed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder; by default the scenes are generated")
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--pans", type=int, default=300)
    options = parser.parse_args()
    photos, losses = sorted(options.photos.iterdir()) if options.photos else [], []
    for seed in range(options.first, options.first + options.pans):
        recorded, truth = soft_pan(seed, photos)
        drawn = np.array(list(evinterp.deblur_frames(recorded, capture_fps=25)))
        if (drawn != recorded).any():
            losses.append(cv2.PSNR(recorded, truth) - cv2.PSNR(drawn, truth))
            print(f"seed {seed}: {-losses[-1]:+.1f} dB", flush=True)
    print(f"{len(losses)} of {options.pans} were changed, and {sum(loss > 0.5 for loss in losses)} lost over 0.5 dB")


if __name__ == "__main__":
    main()
