"""An LSTM or an SVDF that a mixed file leaves in float."""

from __future__ import annotations

from toolgen.importers.tflite.call import Call, rule
from toolgen.importers.tflite.options import BIASES, CELL, HIDDEN, HIDDEN_WEIGHTS, INPUT_WEIGHTS, lstm_order
from toolgen.importers.tflite.rules.movement import cut, join
from toolgen.importers.tflite.rules.pointwise import activated
from toolgen.importers.tflite.rules.weighted import linear
from toolgen.ir import Port, Tensor, ops
from toolgen.ir.loop import Loop
from toolgen.ir.tensor import FLOAT32, require


def gates(call: Call, first: int) -> Tensor:
    """Four gates' operands as one: input, forget, cell and output."""
    return join(call, [call.input(first + gate, FLOAT32) for gate in range(4)], 0)


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call) -> Tensor:
    first, second, last = lstm_order(call)
    x, size = call.transpose(call.input(0, FLOAT32, rank=3), (second, first, last)), call.input(BIASES).size
    states = [call.reshape(call.input(index, FLOAT32), (x.shape[1], size)) for index in (HIDDEN, CELL)]
    shares = linear(call, x, gates(call, INPUT_WEIGHTS), gates(call, BIASES))
    step, clip = call.walker.inner().call(call.operator), call.options["cell_clip"]
    h, c, share = inputs = [Tensor(shape, FLOAT32) for shape in (states[0].shape, states[1].shape, shares.shape[1:])]
    sums = step.function("add", share, linear(step, h, gates(call, HIDDEN_WEIGHTS)))
    parts = [cut(step, sums, 1, gate * size, (gate + 1) * size) for gate in range(4)]
    admits, keeps, shows = (step.function("sigmoid", parts[gate]) for gate in (0, 1, 3))
    c = step.function("add", step.function("mul", keeps, c), step.function("mul", admits, activated(step, parts[2])))
    c = step.clamp(c, -clip, clip) if clip > 0 else c
    h, body = step.function("mul", shows, activated(step, c)), step.walker.graph
    body.inputs, body.outputs = ([Port(each, (0, 1)) for each in side] for side in (inputs, (h, c, h)))
    hidden, cell, y = call.walker.producers[call.add(Loop(body, x.shape[0], 2, 1, 1), *states, shares)].outputs
    call.assign(HIDDEN, hidden)
    call.assign(CELL, cell)
    return call.transpose(y, (second, first, last))


@rule("SVDF")
def svdf(call: Call) -> Tensor:
    row, times, rank = linear(call, call.input(0, rank=2), call.input(1)), call.input(2, rank=2), call.options["rank"]
    require(rank > 0, "its rank is not positive")
    before, (batch, filters) = call.reshape(call.input(4), (row.shape[0], *times.shape)), row.shape
    history = join(call, [cut(call, before, 2, 1, times.shape[1]), call.reshape(row, (batch, filters, 1))], 2)
    call.assign(4, history)
    terms = call.reshape(call.function("mul", history, times), (batch, filters // rank, rank * times.shape[1]))
    y = call.reshape(call.add(ops.Reduce("sum", 2), terms), terms.shape[:2])
    return activated(call, call.function("add", y, call.input(3)) if call.has(3) else y)
