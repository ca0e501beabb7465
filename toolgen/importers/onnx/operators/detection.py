"""Non-maximum suppression, with a fixed number of results."""

import math

import torch
from torch import Tensor

from toolgen.importers.onnx.operators import OPERATORS as operator
from toolgen.importers.replay import common
from toolgen.importers.replay.budget import require_size
from toolgen.importers.replay.common import single
from toolgen.importers.replay.operators import Known
from toolgen.importers.replay.program import Value
from toolgen.importers.replay.recorder import Recorder
from toolgen.importers.torch.nms import nms
from toolgen.importers.torch.tracing import Unsupported


@operator("NonMaxSuppression")
def non_max_suppression(
    recorder: Recorder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Known = 0,
    iou_threshold: Known = 0.0,
    score_threshold: Known = -math.inf,
    *,
    center_point_box: int = 0,
) -> Value:
    batch, classes, length = scores.shape
    count = min(single(max_output_boxes_per_class), length)
    if count < 1:
        raise Unsupported("it keeps no boxes; give it max_output_boxes_per_class")
    require_size([batch * classes * count, length // 16])  # for the time that it takes
    thresholds = single(iou_threshold), single(score_threshold)
    rows = recorder.call(_selected, boxes, scores, count, *thresholds, bool(center_point_box))
    recorder.warnings.append(
        f"'{recorder.names[0]}' always gives {rows.shape[0]:,} rows. Those after the boxes that it finds hold -1, "
        "and whatever is gathered with them is 0."
    )
    return recorder.mark_padded(rows)


def _selected(boxes: Tensor, scores: Tensor, count: int, overlap: float, lowest: float, is_centred: bool) -> Tensor:
    """Rows of batch, class and box in the standard's order, and then rows of -1."""
    first, second = boxes[:, None].split(2, -1)
    corners = (first - second / 2, first + second / 2) if is_centred else (first.minimum(second), first.maximum(second))
    kept = nms(torch.cat(corners, -1), scores, overlap, count, lowest).reshape(-1, 1)
    batch, classes, _ = scores.shape
    groups = torch.arange(len(kept)).reshape(-1, 1) // count
    rows = torch.where(kept < 0, -1, torch.cat([groups // classes, groups % classes, kept], 1))
    if batch * classes == 1:
        return rows
    return rows.index_select(0, common.top_k((kept[:, 0] < 0).to(torch.int8), len(kept), 0, False)[1])
