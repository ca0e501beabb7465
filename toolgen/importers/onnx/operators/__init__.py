"""ONNX's operators as torch calls. Each module registers a family in OPERATORS."""

from toolgen.importers.replay.operators import Operators
from toolgen.support.modules import import_all

OPERATORS = Operators()

_LOOP = "it is control flow; unroll the loop, as unroll=True does for a Keras GRU or LSTM, or export one step a call"
_RANDOM = "it draws random numbers; pass them in as an input"
REFUSALS = {
    **dict.fromkeys(("Loop", "Scan", "SequenceMap"), _LOOP),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), _RANDOM),
    **dict.fromkeys(("Bernoulli", "Multinomial"), _RANDOM),
    "Unique": "the size of its result depends on the data",
}

import_all(__name__)
