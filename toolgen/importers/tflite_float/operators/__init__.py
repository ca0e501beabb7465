"""TensorFlow Lite's operators as torch calls. Each module registers a family in OPERATORS.

A function may name any of the operator's options, or `options` for all, and `stated`: the file's first result.
"""

from toolgen.importers.replay.operators import Operators
from toolgen.support.modules import import_all

OPERATORS = Operators()

REFUSALS = {
    "WHILE": "it is control flow; unroll the loop, as unroll=True does for a Keras GRU or LSTM",
    "IF": "it is control flow; compute both ways and choose with tf.where",
    "WHERE": "the size of its result depends on the data",
    "UNIQUE": "the size of its result depends on the data",
    "ethos-u": "the file is already compiled by Vela; give the one that went into Vela",
}

import_all(__name__)
