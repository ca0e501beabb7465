"""The custom options of TFLite_Detection_PostProcess, which are a FlexBuffer."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from flatbuffers import flexbuffers

from toolgen.ir import GraphError
from toolgen.ir.tensor import require

MAX_OPTION_BYTES = 2048


@dataclass(frozen=True)
class Options:
    max_detections: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    max_classes_per_detection: int = 1
    detections_per_class: int = 100
    use_regular_nms: int = 0

    @classmethod
    def parse(cls, data: bytes) -> Options:
        require(len(data) <= MAX_OPTION_BYTES, "its options are too long")
        kinds = {field.name: int if field.type == "int" else np.float32 for field in fields(cls)}
        try:
            stored = flexbuffers.GetRoot(data).AsMap
            names = [stored.Keys[index].AsKey for index in range(min(len(stored), 32))]
            given = {name: stored.Values[index] for index, name in enumerate(names) if name in kinds}
            numbers = {name: value.AsBool if value.IsBool else value.AsFloat for name, value in given.items()}
            return cls(**{name: np.asarray(kinds[name](number)).item() for name, number in numbers.items()})
        except Exception:  # flexbuffers has no error of its own
            raise GraphError("its options are damaged or incomplete") from None
