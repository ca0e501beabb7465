"""Random layers with 16-bit activations, as the quantiser and TFLM's 16x8 files make them."""

import numpy as np

from tests.support.any_operator import AnyNet, magnitude
from toolgen import ir
from toolgen.ir import ops
from toolgen.ir.tensor import BOOL, INT8, INT16, INT32, INT64, limits_of


class WideNet(AnyNet):
    def __init__(self, seed):
        super().__init__((11, seed))

    def activation(self, shape):
        return self.input(*shape, dtype=self.pick(INT16, INT16, INT16, INT8))

    def zero_point(self, dtype):
        return self.between(-20, 20) if dtype == INT8 else 0

    def any_requant(self, channels, spread):
        """With our multipliers, TFLM's 15-bit ones, or normalised ones."""
        dtype = self.pick(INT16, INT16, INT8)
        top = limits_of(dtype)[1]
        factors = top / 3 / spread * self.rng.uniform(0.3, 1.4, self.pick(1, channels))
        ours, (fractions, shifts) = ir.Requant.of(factors, 0), np.frexp(factors)
        split = self.pick(
            (ours.multipliers, ours.shifts),
            (np.floor(fractions * 2**15) * 2**16, shifts),
            (np.floor(fractions * 2**31), shifts),
        )
        bounds = self.pick((), (), (0, top), (-top // 2, top - 9))
        return ir.Requant(*split, self.zero_point(dtype), *bounds, dtype=dtype, rounding=ir.Rounding.SINGLE)

    def weighted(self, x, *shape):
        spread = 43 * magnitude(x) * np.sqrt(np.prod(shape[1:]))
        bias = (self.floats(shape[0]) * spread / 2).astype(self.pick(INT32, INT64))
        return self.bytes(*shape), bias, self.zero_point(x.dtype), self.any_requant(shape[0], spread)


def convolution(net):
    x = net.activation((net.pick(1, 1, 2), net.between(1, 7), net.between(1, 11), net.pick(1, 2, 3, 8, 12, 20, 70)))
    window = net.pick(net.any_window(x), net.any_window(x), ir.Window((1, 1), net.pick((1, 1), (2, 2))))
    groups = net.pick(1, 1, x.shape[3], np.gcd(x.shape[3], 4).item())
    outputs = groups * net.pick(1, 1, 2, 3) if groups > 1 else net.between(1, 21)
    return ops.Conv(*net.weighted(x, outputs, *window.kernel, x.shape[3] // groups), window), x


def linear(net):
    x = net.activation((net.pick(1, 1, 3, 6), net.pick(3, 16, 129, 1100, 2051)))
    return ops.Linear(*net.weighted(x, net.between(1, 19), x.shape[-1])), x


def matmul(net):
    batch, rows, columns, depth = net.pick(1, 2), net.between(1, 5), net.between(1, 14), net.pick(1, 7, 16, 32, 77, 600)
    a, b = net.activation((batch, rows, depth)), net.activation((batch, columns, depth))
    requant = net.any_requant(1, magnitude(a) * magnitude(b) * depth**0.5 / 3)
    return ops.MatMul(net.zero_point(a.dtype), net.zero_point(b.dtype), requant), a, b


def elementwise(net):
    shape = (net.between(1, 3), net.between(1, 70))
    a, b = net.activation(shape), net.activation(net.pick(shape, shape, shape[1:], (shape[0], 1)))
    zero_points, other = [net.zero_point(x.dtype) for x in (a, b)], net.input(*shape, dtype=a.dtype)
    sides = [ops.Addend(zero, *net.requant(net.pick(0.5, net.rng.uniform(0.1, 0.5))).factor) for zero in zero_points]
    dtype = net.pick(INT8, INT16)
    return net.pick(
        (ops.Add(*sides, net.any_requant(1, max(map(magnitude, (a, b))) * 2**13), 15), a, b),
        (ops.Mul(*zero_points, net.any_requant(1, magnitude(a) * magnitude(b) / 2)), a, b),
        (ops.Rescale(net.real(a.dtype), net.real(dtype), dtype), a),
        (ops.Function(net.pick("minimum", "maximum")), a, other),
        (ops.Function("where"), net.input(*b.shape, dtype=BOOL), a, other),
    )


def table(net):
    entries = net.integers(INT16, 513) // net.pick(1, 2)  # a rise of 17 bits, or of 16
    x = net.activation((net.between(1, 99),))
    return ops.InterpolatedTable(entries) if x.dtype == INT16 else ops.Table(entries[:256]), x


def pool(net):
    x = net.input(net.pick(1, 2), net.between(1, 30), net.between(1, 30), net.pick(1, 3, 8, 21), dtype=INT16)
    window = net.pick(net.any_window(x, dilated=False), ir.Window(x.shape[1:3]))
    return net.pick(
        (ops.MaxPool(net.any_window(x, dilated=False), *net.pick((), (-5000, 30_000))), x),
        (ops.AvgPool(window, *net.pick((), (-5000, 9000))), x),
        (ops.Reduce(net.pick("amax", "amin"), net.between(1, 3)), x),
        (ops.Transpose((0, 3, 1, 2)), x),
        (ops.Pad((0, 1, 0, 0), (0, 0, 2, 1), -300), x),
    )


def recurrent(net):
    steps, batch, depth, width = net.between(1, 4), net.pick(1, 2), net.pick(3, 20, 64), net.pick(2, 7, 16)
    x, (cell, gates) = net.activation((steps, batch, depth)), net.pick(("lstm", 4), ("gru", 3))
    sides = [
        ops.Projection.of(net.floats(gates * width, size), net.floats(gates * width), scale)
        for size, scale in ((depth, 1 / magnitude(x)), (width, 2**-15))
    ]
    op = ops.Recurrent(cell, *sides, net.any_requant(1, 2**14), 15, net.between(8, 14), net.flag())
    return op, x, *(net.input(batch, width, dtype=INT16) for _ in range(gates - 2))


MAKERS = (convolution, convolution, linear, matmul, elementwise, elementwise, table, pool, recurrent)


def wide_graph(seed, rounds=3):
    """Layers side by side, each with its own inputs."""
    net = WideNet(seed)
    for make in MAKERS * rounds:
        net.add(*make(net))
    used = {x for node in net.graph.nodes for x in node.inputs}
    net.graph.inputs = [port for port in net.graph.inputs if port.tensor in used]
    return net.finish(*(node.output for node in net.graph.nodes))
