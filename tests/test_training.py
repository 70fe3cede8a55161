import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import default_collate

import evinterp
from evinterp.api import train as tuning
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.models.checkpoints import find_weights, load_network, new_network, read_header
from evinterp.models.interpolator.pair import EventPair
from evinterp.ops.imaging import luma
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.tensors import EventTensors
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings, record
from evinterp.training.finetune.cycle import played_backwards
from evinterp.training.finetune.perceptual import Perceptual
from evinterp.training.finetune.real_pairs import Part, RealPair
from evinterp.training.finetune.slowmo import SlowmoTuning
from evinterp.training.optimizer import Optimizer
from evinterp.training.pretrain import mixer_scenes
from evinterp.training.pretrain.material import Material
from tests.conftest import CPU, psnr
from tests.rigs import World, write_video
from tests.test_deblur import blurry_recording

SCENE = World(5, (96, 96), speed=3)


@pytest.fixture(scope="module")
def odd_sensor(tmp_path_factory):
    """A DAVIS with twelve times the background noise of the worst sensor in pretraining."""
    shots = (Shot(START_US + step * 5000, 100, SCENE.at(step / 8)) for step in range(8 * 13 + 1))
    path = tmp_path_factory.mktemp("odd") / "odd.h5"
    write_recording(path, SCENE.size, watch(shots, SensorSettings(0.1, noise_rate=60), Rng(0, CPU), keep_every=8))
    return path


def same_weights(first, second):
    ours, theirs = (load_network(Path(path), CPU).state_dict() for path in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_the_cycle_alone_adapts_to_a_new_sensor(odd_sensor):
    def score(weights):
        frames = list(evinterp.slowmo_frames(events=odd_sensor, factor=2, weights=weights))[1:-2:2]
        return psnr(frames, [SCENE.at(time + 0.5) for time in range(len(frames))])

    result = evinterp.train(odd_sensor, steps=60, objectives="cycle")
    assert score(result.output) > score([]) + 0.2


def test_reversed_events_give_the_same_brightness(odd_sensor):
    def estimate(example):
        lumas = tuple(luma(example.window.crop(key.image)) for key in (example.start, example.end))
        return EventPair(lumas, example.events.maps, *example.events[2:]).at(example.maps, example.time).estimate

    recording = open_recording(Inputs(odd_sensor))
    pair = RealPair(Part(recording, EventTensors(recording, CPU), CPU), 4, 1, 40_000, time=0.3)
    forwards = default_collate(pair.crops(Rng(0, CPU), 64, 2)).example
    backwards = played_backwards(forwards)
    gained = [each.maps.since(each.events.maps[0]) for each in (backwards, forwards)]
    assert torch.equal(
        gained[0].positive + gained[1].negative, forwards.events.maps[1].since(forwards.events.maps[0])[1]
    )
    assert forwards.start.has_neighbour.all() and forwards.end.has_neighbour.all()
    torch.testing.assert_close(estimate(backwards), estimate(forwards), atol=1e-4, rtol=0)


def test_train_reports_logs_and_draws(odd_sensor, run):
    printed = run("train", odd_sensor.parent, "--steps", 4, "-o", "tuned.safetensors")
    assert "dB before" in printed and "without the perceptual loss" in printed
    assert json.loads(Path("tuned.safetensors.log.jsonl").read_text().splitlines()[-1])["steps"] == 4
    assert cv2.imread("tuned.safetensors.png") is not None
    assert find_weights("slowmo", [Path("tuned.safetensors")]).name == "tuned.safetensors"
    assert find_weights("deblur", [Path("tuned.safetensors")]) == find_weights("deblur")


def test_worse_weights_are_never_handed_back(odd_sensor, run, monkeypatch):
    monkeypatch.setattr(tuning, "RATE", 30.0)
    assert "Nothing was gained" in run(
        "train", odd_sensor, "--steps", 2, "--objectives", "anchor", "-o", "tuned.safetensors"
    )
    assert same_weights("tuned.safetensors", find_weights("slowmo"))


def test_tuning_without_events_gains_between_the_frames_or_changes_nothing():
    def score(weights):
        drawn = list(evinterp.slowmo_frames(frames, factor=2, grain=False, weights=weights))[1:-2:2]
        return psnr(drawn, [SCENE.at(time + 0.5) for time in range(len(drawn))])

    frames = [SCENE.at(time) for time in range(8)]
    result = evinterp.train(frames=frames, output="tuned.safetensors", steps=6)
    assert set(result.standing.best) == {"hidden frames", "generated scenes"}
    assert same_weights(result.output, find_weights("slowmo")) or score(result.output) > score([])


def test_a_seed_repeats_a_run(odd_sensor):
    for name in "ab":
        evinterp.train(odd_sensor, name, steps=3, objectives="anchor", seed=4)
    assert Path("a.log.jsonl").read_text().split('"loss"')[-1] == Path("b.log.jsonl").read_text().split('"loss"')[-1]


def test_non_finite_losses_are_skipped(odd_sensor, monkeypatch):
    loss, factors = SlowmoTuning.loss, iter([1, float("nan"), float("inf"), 1])
    monkeypatch.setattr(SlowmoTuning, "loss", lambda *arguments: loss(*arguments) * next(factors))
    result = evinterp.train(odd_sensor, steps=4, objectives="anchor")
    assert result.standing.skipped == 2 and all(tensor.isfinite().all() for tensor in load_file(result.output).values())


@pytest.mark.parametrize("killed", [False, True])
def test_a_stopped_run_resumes(killed, odd_sensor):
    def stop(share, standing):
        if standing.step == 2:
            sys.exit() if killed else os.kill(os.getpid(), signal.SIGINT)

    options = {"output": "tuned.safetensors", "steps": 5, "objectives": "anchor"}
    if killed:
        with pytest.raises(SystemExit):
            evinterp.train(odd_sensor, progress=stop, **options)
    else:
        assert evinterp.train(odd_sensor, progress=stop, **options).standing.interrupted
    steps = []
    evinterp.train(odd_sensor, resume=True, progress=lambda share, standing: steps.append(standing.step), **options)
    assert steps == ([3, 4, 5] if killed else [4, 5])


def test_two_processes_train_together(odd_sensor):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=0",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    arguments = ["-m", "evinterp", "train", odd_sensor, "--steps", "3", "--device", "cpu", "-o", "tuned.safetensors"]
    done = subprocess.run(
        [*launch, *arguments],
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("3 steps") == 1 and read_header(Path("tuned.safetensors")).history[-1]["steps"] == 3


def test_the_perceptual_term_joins_the_loss(odd_sensor, monkeypatch):
    numbers, calls, measure = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21), [], Perceptual.__call__
    tiny = {
        f"features.{number}.{part}": torch.rand(shape) / 9
        for number in numbers
        for part, shape in (("weight", (3, 3, 3, 3)), ("bias", (3,)))
    }
    monkeypatch.setattr(Perceptual, "download", lambda device: Perceptual(tiny, device))
    monkeypatch.setattr(Perceptual, "__call__", lambda *arguments: calls.append(measure(*arguments)) or calls[-1])
    assert not evinterp.train(odd_sensor, steps=1, objectives="cycle", perceptual=True).notes
    assert len(calls) == 1 and all(distance > 0 and distance.requires_grad for distance in calls)


@pytest.mark.parametrize("kind", ["sharp", "re-blurring"])
def test_the_deblurrer_can_be_tuned(kind):
    path = (
        write_video(Path("in.mp4"), (SCENE.at(time / 8) for time in range(70)))
        if kind == "sharp"
        else blurry_recording("in.h5", count=6)
    )
    result = evinterp.train(path, model="deblur", steps=1)
    assert kind in result.notes[-1] and result.standing.skipped == 0 and read_header(result.output).network == "deblur"
    assert result.standing.gain > tuning.LEAST_GAIN or same_weights(result.output, find_weights("deblur"))


@pytest.mark.parametrize("model", ["slowmo", "deblur", "shutter"])
def test_pretraining_learns_from_nothing(model, run):
    Path("photos").mkdir()
    for seed in range(3):
        cv2.imwrite(f"photos/{seed}.jpg", dead_leaves(seed, 128, 128))
    sizes = ["--steps", 30, "--size", 64, "--batch", 2, "--validation-scenes", 12]
    run("pretrain", "--photos", "photos", "--model", model, "--scratch", *sizes, "-o", "new.safetensors")
    log = [
        sum(json.loads(line)["psnr"].values()) for line in Path("new.safetensors.log.jsonl").read_text().splitlines()
    ]
    assert max(log[1:]) > log[0]


def test_the_mixer_learns_its_examples():
    """A test has too few steps for it to gain on scenes that it has not seen."""
    torch.manual_seed(0)
    rng, network = Rng(1, CPU), new_network("mixer")
    material = Material([torch.from_numpy(dead_leaves(0, 128, 128)).permute(2, 0, 1)], [])
    with torch.no_grad():
        examples = mixer_scenes.make_examples(rng, material, 64)
    optimizer, before = Optimizer(network), mixer_scenes.score(network, examples)["events"]
    for _ in range(20):
        network.zero_grad()
        mixer_scenes.supervised_loss(network, mixer_scenes.make_batch(rng, examples)).backward()
        optimizer.step(0.004)
    assert mixer_scenes.score(network, examples)["events"].mean() > before.mean() + 0.1


def test_frozen_stages_stay_as_they_are(refusal):
    Path("photos").mkdir()
    for seed in range(2):
        cv2.imwrite(f"photos/{seed}.jpg", dead_leaves(seed, 128, 128))
    assert "trajectory" in refusal("pretrain", "--photos", "photos", "--freeze", "nothing")
    evinterp.pretrain("photos", output="new", steps=1, size=64, batch=2, validation_scenes=1, freeze="trajectory")
    before, after = load_file(find_weights("slowmo")), torch.load("new.resume")["slowmo"]
    changed = {name.partition(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert "refiner" in changed and "trajectory" not in changed


def test_pretraining_needs_neither_av_nor_dv_processing():
    code = "import sys; sys.modules.update(av=None, dv_processing=None)\n"
    code += "import evinterp.cli, evinterp.api.pretrain"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_ideal_sensor_counts_thresholds():
    lumas = torch.stack([torch.full((8, 8), value) for value in (0.1, 0.8, 0.1)])
    events = record(SensorSettings(0.1, mismatch=0), Rng(0, CPU), lumas, [0, 1, 2])
    expected = 64 * torch.tensor(0.82 / 0.12).log() / 0.1
    assert torch.equal(events.brighter[events.time != 1], events.time[events.time != 1] < 1)
    assert abs(events.brighter.sum() - expected) < 64 and (events.time.diff() >= 0).all()
