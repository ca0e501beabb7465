"""A detector's last steps: suppression, and selections whose length depends on the data."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.frontend.layer_cases import fn
from tests.support.torch_models import draw, export
from toolgen.frontend import nms
from toolgen.support.errors import ToolgenError


@torch.library.custom_op("torchvision::nms", mutates_args=())
def vision_nms(dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """Stands in for torchvision's operator, with its name, its schema and its documented result."""
    areas, kept = (dets[:, 2:] - dets[:, :2]).prod(1), []
    for new in scores.argsort(descending=True, stable=True).tolist():
        sides = torch.minimum(dets[new, 2:], dets[kept, 2:]) - torch.maximum(dets[new, :2], dets[kept, :2])
        shared = sides.clamp(min=0).prod(1)
        if not (shared / (areas[new] + areas[kept] - shared) > iou_threshold).any():
            kept.append(new)
    return torch.tensor(kept, dtype=torch.int64)


@vision_nms.register_fake
def _(dets, scores, iou_threshold):
    return dets.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def boxes():
    """Whole numbers from 0 to 255, which 8 bits hold exactly."""
    corners = torch.randint(int(torch.randint(5, 150, ())), (24, 2))
    return torch.cat(
        [torch.cat([corners, corners + torch.randint(50, 100, (24, 2))], 1), torch.tensor([[0, 0, 255, 255]])]
    ).float()


def scores():
    return torch.cat([torch.randperm(int(torch.randint(30, 255, ())))[:24], torch.tensor([255])]).float()


def padded(b, s):
    kept = vision_nms(b, s, 0.31)[:6]
    return F.pad(kept, (0, 6 - kept.shape[0]), value=-1)


def assigned(b, s):
    kept, result = vision_nms(b, s, 0.31)[:6], torch.zeros(6, 5)
    result[: len(kept), :4] = b[kept]
    result[: kept.size(0), 4] = s[kept]
    return result, torch.tensor(kept.numel())


def filtered(b, s):
    b, s = b[(s > 60.5) & (s < 254.5)], s[(s > 60.5) & (s < 254.5)]
    kept = vision_nms(b, s, 0.31)
    return torch.cat([torch.cat([b[kept], s[kept, None]], 1), torch.zeros(6, 5)])[:6]


def filled(b, s):
    kept = vision_nms(b, s, 0.31)
    count = min(kept.shape[0], 6)
    return torch.cat([kept[:count], kept.new_full((6 - count,), -1)]), torch.tensor(kept.shape[0])


def by_positions(b, s):
    (places,) = torch.where(s > 100.5)
    best = places[s[places].argsort(descending=True)][:8]
    return F.pad(best[vision_nms(b[best], s[best], 0.31)], (0, 8), value=-1)[:8], b[places].amin(0), places.sum()


def marked(b, s):
    changed, flags = s.clone(), torch.zeros(25, dtype=torch.bool)
    changed[s < 100.5] = 255 - changed[s < 100.5]
    flags[vision_nms(b, s, 0.31)] = True
    return changed, flags


def ours(b, s):
    return nms(b, s, 0.31, 6), nms(b, torch.stack([s, 255 - s]), 0.31, 30, 100.5)


def test_every_way_to_pad_a_selection_gives_pytorchs_results():
    functions = (padded, assigned, filtered, filled, by_positions, marked, ours)
    model = fn(lambda b, s: [function(b, s) for function in functions])
    exported = export(model, draw(boxes, scores, count=16))
    expected = exported.samples.calibration.float_outputs
    for want, got in zip(expected, exported.decoded(exported.on_target()), strict=True):
        np.testing.assert_allclose(got, want, atol=0.9)
    assert np.array_equal(expected[0], expected[-2])
    assert 0.1 < (expected[0] == -1).mean() < 0.9
    assert not exported.float_layers
    assert [node.op.count for node in exported.graph.nodes if node.op.name == "non_max_suppression"][:2] == [6, 6]


def test_of_equal_scores_the_first_are_taken():
    exported = export(fn(lambda b, s: b[(s - 200).relu().topk(12).indices]), draw(boxes, scores))
    assert exported.sqnrs()[0] > 60


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, s: b[vision_nms(b, s, 0.5)], "in nms, the size of its result depends on the data.*F.pad"),
        (
            lambda b, s: F.pad(s[s > 9].flip(0), (0, 3))[:3],
            "in flip, it works across a length that depends on the data",
        ),
    ],
)
def test_what_cannot_be_fixed_in_size_is_refused(function, message):
    with pytest.raises(ToolgenError, match=message):
        export(fn(function), draw(boxes, scores))
