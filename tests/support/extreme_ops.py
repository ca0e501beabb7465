"""Elementwise operators with any parameters that a file may hold, however far from a trained model's."""

import numpy as np

from tests.support.nets import Net
from toolgen import ir
from toolgen.ir import ops
from toolgen.ir.tensor import INT8, INT16, INT32, UINT8, limits_of


class ExtremeNet(Net):
    def within(self, dtype):
        return self.pick(0, 0, *limits_of(dtype), self.between(*limits_of(dtype)), self.between(0, 9))

    def factor(self, wanted, most=30):
        """Mostly near a factor that leaves the results varied, in any of its forms."""
        fraction, shift = np.frexp(wanted * self.rng.uniform(0.3, 3))
        spare = self.pick(0, 0, 1, 7)
        multiplier, shift = int(fraction * 2**31) >> spare, int(shift) + spare
        multiplier = self.pick(
            multiplier, multiplier, multiplier, -multiplier, multiplier >> 16 << 16, 1 << 30, 2**31 - 1
        )
        return multiplier, min(max(self.pick(*[shift] * 9, self.between(-31, 30)), -31), most)

    def bounds(self, dtype):
        low, high = limits_of(dtype)
        return self.pick((low, high), (low, high), (0, high), (low, high // 2), (3, 66), (low // 3, high - 9))

    def extreme_requant(self, spread, *roundings):
        dtype = self.pick(INT8, INT16)
        factor, rounding = self.factor(limits_of(dtype)[1] / spread), self.pick(*roundings or ir.Rounding)
        return ir.Requant(*factor, self.within(dtype), *self.bounds(dtype), dtype, rounding)

    def operands(self):
        shape = self.pick((1, 37), (3, 16), (2, 5), (1, 150), (3, 1))
        a, other, dtype = (
            self.input(*shape, dtype=self.pick(INT8, INT16)),
            self.pick(shape, shape[1:], (shape[0], 1)),
            self.pick(INT8, INT16),
        )
        if self.between(0, 2):
            return a, self.input(*other, dtype=dtype)
        return a, self.constant(self.rng.integers(*limits_of(dtype), self.pick(other, (1,)), dtype))


def _top(*tensors):
    return np.prod([float(limits_of(x.dtype)[1]) for x in tensors])


def add(net):
    operands, headroom = net.operands(), net.pick(0, 7, 14)
    sides = (ops.Addend(net.within(x.dtype), *net.factor(50 / _top(x), 2)) for x in operands)
    return ops.Add(*sides, net.extreme_requant(99 << headroom), headroom), *operands


def add_in_halfwords(net):
    operands, dtype = net.operands(), net.pick(INT8, INT16)
    quants = [ir.Quant(net.rng.uniform(0.2, 2) / _top(x), net.within(x.dtype) * (x.dtype == INT8)) for x in operands]
    sides = [(quant, x.dtype, net.pick(1, -1)) for quant, x in zip(quants, operands, strict=True)]
    output = ir.Quant(net.pick(0.3, 1.1, 5) / np.iinfo(dtype).max, net.between(-128, 60) * (dtype == INT8))
    return ops.Add.in_halfwords(sides, output, net.pick(-32768, 0), 32767, dtype), *operands


def mul(net):
    a, b = net.operands()
    return ops.Mul(net.within(a.dtype), net.within(b.dtype), net.extreme_requant(_top(a, b))), a, b


def prelu(net):
    a, b = net.operands()
    requant = net.extreme_requant(_top(a), ir.Rounding.DOUBLE)
    return ops.Prelu(net.within(a.dtype), net.within(b.dtype), requant, *net.factor(requant.high / _top(a, b))), a, b


def requantize(net):
    x, dtype = net.input(45, dtype=net.pick(INT8, UINT8, INT16, INT32)), net.pick(INT8, UINT8, INT16, INT32)
    headroom = net.pick(0, 0, 8, 20)
    factor = net.factor(limits_of(dtype)[1] / _top(x) / 2**headroom)
    return ops.Requantize(net.within(INT8), *factor, net.within(INT8), dtype, *net.bounds(dtype), headroom), x


def squash(net):
    factor = net.pick((3, 0), (24576, 12), (7, 0), (1 << 16, 0), (net.between(1, 2**31 - 1), net.between(0, 31)))
    return ops.Squash(net.pick("sigmoid", "tanh"), *factor), net.input(41, dtype=INT16)


def dividing_quantize(net):
    """Of values that lie on a tie, or next to one."""
    dtype, scale = net.pick(INT8, UINT8, INT16), net.pick(2 / 255, 0.25, 10 ** net.rng.uniform(-9, 3))
    quant, steps = ir.Quant(scale, net.within(dtype)), net.input(90, dtype=INT8 if dtype != INT16 else INT16)
    halves = net.add(ops.Dequantize(ir.Quant(quant.scale / 2, 0)), steps)
    return ops.DividingQuantize(quant, dtype), halves


MAKERS = (add, add_in_halfwords, mul, prelu, requantize, squash, dividing_quantize)


def extreme_graph(seed, rounds):
    net, outputs = ExtremeNet(seed), []
    for maker in MAKERS * rounds:
        op, *operands = maker(net)
        outputs.append(net.graph.add(op, *operands, origin=ir.Origin(f"{op.name}{len(outputs)}")))
    return net.finish(*outputs)
