"""The labels of generated scenes, and the operations that the matcher is made of."""

from functools import partial
from itertools import islice

import pytest
import torch
from torch.utils.data import default_collate

from evinterp.ops.imaging import pixel_grid, shrink, warp
from evinterp.ops.motion_fields import carry, dominant_motion, mixing_weights, warp_by_each
from evinterp.ops.search import search
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import SubjectScene
from evinterp.training.pretrain import slowmo_examples
from evinterp.training.pretrain.material import Material
from evinterp.training.pretrain.workers import MadeAhead
from tests.conftest import CPU

PHOTOS = [torch.from_numpy(dead_leaves(seed, 192, 192)).permute(2, 0, 1) for seed in range(2)]


def test_true_flows_explain_what_is_labelled_visible_and_not_the_rest():
    rng = Rng(0, CPU)
    scenes = (SubjectScene(rng, PHOTOS, 160, 60, edited=True) for _ in range(12))
    batch, (start, _, target), *_ = default_collate([slowmo_examples._edited(rng, scene, 96)[-1] for scene in scenes])
    first, second, window = shrink(batch.start.image, 4), shrink(batch.end.image, 4), batch.window
    to_end = warp_by_each(second, target.flows[:, None, 2:], 4, window.origin(4))[:, 0]
    for own, seen, visible, subject in (
        (first, warp(second, start.flows / 4), start.visible, start.subject),
        (shrink(batch.truth, 4), to_end, target.visible[:, 1:], target.subject),
    ):
        error = (own - seen).abs().mean(1, keepdim=True)
        # A railing is thinner than a cell, so some of the backdrop shows in its cells.
        assert error[(visible > 0.9) & (subject > 0.9)].median() < 0.04 and error[visible < 0.1].median() > 0.06


@pytest.mark.parametrize("seed", range(4))
def test_a_window_of_a_scene_equals_that_part_of_the_whole(seed):
    scene, times = SubjectScene(Rng(seed, CPU), PHOTOS, 128, 100, edited=True), torch.tensor([-1, 0.3, 2])
    whole, window = scene.render(times)[..., 40:-40, 40:-40], scene.render(times, 32)[..., 8:-8, 8:-8]
    torch.testing.assert_close(window, whole, atol=2e-3, rtol=0)


def test_real_triplets_hide_a_frame_at_its_true_time():
    clip = torch.arange(0, 200, 10, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 130, 140)
    for seed in range(6):
        for example, *_, has_layers in slowmo_examples._real_triplets(Rng(seed, CPU), clip, 64):
            expected = torch.lerp(example.start.image.mean(), example.end.image.mean(), example.time.mean())
            assert float(example.truth.mean()) == pytest.approx(float(expected), abs=1e-4) and not has_layers


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_make_the_same_scenes():
    make = partial(slowmo_examples.make_examples, material=Material(PHOTOS, []), size=64)
    alone, ahead = ([each[0].example.truth for each in islice(MadeAhead(make, 3, n, CPU), 3)] for n in (0, 2))
    torch.testing.assert_close(alone, ahead, atol=1e-4, rtol=0)
    assert not torch.equal(alone[0], alone[1])


@pytest.mark.parametrize("some_keys", [False, True])
def test_a_search_finds_a_shift(some_keys):
    own = torch.randn(2, 32, 20, 30, generator=torch.Generator().manual_seed(0))
    queries, zero = torch.tensor([[5 * 30 + 4], [9 * 30 + 7]]), torch.zeros(2, 2, 20, 30)
    keys = torch.arange(200, 500).expand(2, -1) if some_keys else None
    flow, certainty = search(own, own.roll((3, 17), (2, 3)), 4, queries, keys, zero).matches(zero)
    torch.testing.assert_close(
        torch.stack([flow[0, :, 5, 4], flow[1, :, 9, 7]]), torch.tensor([[68.0, 12]] * 2), atol=0.05, rtol=0
    )
    assert certainty[0, 0, 5, 4] > 1.9 and not flow[0, :, 12:].any()


def test_the_dominant_motion_ignores_a_subject():
    background = pixel_grid(32, 48, CPU).flip(1) * 0.2 - 5
    flow = background.clone()
    flow[..., 8:24, 10:30] = 25
    assert (dominant_motion(flow, torch.ones(1, 1, 32, 48)) - background).abs().max() < 0.2


def test_what_has_priority_is_carried_in_front():
    motion, priority = torch.zeros(1, 2, 16, 16), torch.ones(1, 1, 16, 16)
    motion[:, 0, 6:9, 2:5], priority[..., 6:9, 2:5] = 64, 1000
    assert carry(motion, torch.tensor(0.5), priority)[0, 0, 7, 11] == pytest.approx(64, abs=0.1)


def test_two_motions_are_not_averaged():
    candidates, logits = torch.tensor([0.0, 0, 1, 0, 40, 0]).view(1, 3, 2, 1, 1), torch.tensor([0.5, 0.5, 0])
    mixed = (mixing_weights(candidates, logits.view(1, 3, 1, 1)) * candidates).sum(1)
    assert mixed[0, 0].item() == pytest.approx(0.5, abs=0.1)
