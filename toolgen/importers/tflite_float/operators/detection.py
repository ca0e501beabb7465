"""The end of a detector: decode its boxes and suppress those that overlap. Results that are not found are 0."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolgen.importers.replay import common
from toolgen.importers.replay.budget import require_size
from toolgen.importers.replay.common import single
from toolgen.importers.replay.operators import Known
from toolgen.importers.tflite.detection_options import Options
from toolgen.importers.tflite_float.operators import OPERATORS as operator
from toolgen.importers.torch.nms import nms
from toolgen.importers.torch.tracing import Unsupported


@operator("TFLite_Detection_PostProcess")
def post_process(encoded: Tensor, scores: Tensor, anchors: Tensor, *, custom_options: bytes) -> tuple[Tensor, ...]:
    """The boxes, their classes and scores, and their number."""
    options = Options.parse(custom_options)
    if not 0 <= scores.shape[2] - options.num_classes <= 1 or min(options.max_detections, options.num_classes) < 1:
        raise Unsupported(f"it has {options.num_classes} classes and {options.max_detections} detections")
    if options.max_classes_per_detection != 1:
        raise Unsupported("max_classes_per_detection must be 1")
    require_size([options.num_classes, max(options.max_detections, options.detections_per_class), len(anchors) // 16])
    (encoded,), (scores,) = encoded, scores[:, :, -options.num_classes :]
    centres = encoded[:, :2] * (anchors[:, 2:] / torch.tensor([options.y_scale, options.x_scale])) + anchors[:, :2]
    halves = (encoded[:, 2:4] / torch.tensor([options.h_scale, options.w_scale])).exp() * (anchors[:, 2:] / 2)
    boxes = torch.cat([centres - halves, centres + halves], 1)
    kept, classes, best = (_by_class if options.use_regular_nms else _by_best_class)(boxes, scores, options)
    is_found = kept >= 0
    results = (
        common.padded_gather(boxes, 0, kept),
        torch.where(is_found, classes, 0).float(),
        torch.where(is_found, best, 0),
    )
    return *(result[None] for result in results), is_found.sum().float().reshape(1)


def _by_best_class(boxes: Tensor, scores: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    best = scores.amax(1)
    kept = nms(boxes, best, options.nms_iou_threshold, options.max_detections, _just_below(options.nms_score_threshold))
    rows = scores.index_select(0, kept.clamp(min=0))
    return kept, rows.argmax(1), rows.amax(1)


def _by_class(boxes: Tensor, scores: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    count, lowest = options.max_detections, _just_below(options.nms_score_threshold)
    kept = nms(boxes, scores.T, options.nms_iou_threshold, count, lowest)
    kept = torch.where(torch.arange(count) < options.detections_per_class, kept, -1)
    # A finite score for the padding keeps the range small.
    found = torch.where(kept < 0, min(lowest, 0) - 1 / 16, scores.T.gather(1, kept.clamp(min=0)))
    best, order = common.top_k(found.flatten(), count, 0, True)
    return kept.flatten().index_select(0, order), order // count, best


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    boxes: Tensor, scores: Tensor, count: Known, iou_threshold: Known, score_threshold: Known, sigma: Known = None
) -> Any:
    if sigma and single(sigma):
        raise Unsupported("soft suppression is not supported; set soft_nms_sigma to 0")
    require_size([single(count), len(scores) // 16])
    first, second = boxes.split(2, -1)
    corners = torch.cat([first.minimum(second), first.maximum(second)], -1)
    kept = nms(corners, scores, single(iou_threshold), single(count), single(score_threshold))
    kept_scores = [] if sigma is None else [common.padded_gather(scores, 0, kept)]
    return kept.clamp(min=0).int(), *kept_scores, (kept >= 0).sum().int()


def _just_below(threshold: float) -> float:
    """Here a score that equals the threshold passes."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))
