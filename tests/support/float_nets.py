"""Graphs of every float operator, and inputs that tell one rounding from another."""

import ctypes
import subprocess

import numpy as np

from tests.support.nets import Net
from toolgen import codegen, ir, pte
from toolgen.ir import ops
from toolgen.ir.ops import Fft, FilterBank, InverseRealFft, Magnitude, Stft
from toolgen.ir.ops.functions import FUNCTIONS, arity
from toolgen.ir.ops.reduction import REDUCTIONS

F32 = np.float32
SPECIAL = np.array(
    [0, 1e-40, 2**-126, 1.2e-38, 2e-19, 0.5, 1, 1.5, 2, 2.5, 3, 4, 87.3, 88.7, 89, 2**23, 1e9, 3e38, np.inf, np.nan],
    F32,
)


def awkward_samples(graph, seed=0):
    """Small values whose products underflow, ties, every magnitude, any bits at all, and special values."""
    rng = np.random.default_rng(seed)
    kinds = [
        lambda shape: rng.normal(size=shape) * 2.0 ** rng.choice([-126, -125, -63], shape),
        lambda shape: rng.normal(size=shape) * 2.0**-127,
        lambda shape: rng.integers(-8, 9, shape) / 2 * (1 + rng.integers(0, 2, shape) * 2.0**-23),
        lambda shape: rng.normal(size=shape) * 2.0 ** rng.integers(-25, 25, shape),
        lambda shape: rng.integers(0, 1 << 32, shape, np.uint32).view(F32),
        lambda shape: np.copysign(rng.choice(SPECIAL, shape), rng.choice(F32([-1, 1]), shape)),
        lambda shape: np.where(rng.random(shape) < 0.03, rng.choice(SPECIAL, shape), rng.normal(size=shape)),
    ]
    return [
        [kind(port.tensor.shape).astype(F32) if port.tensor.dtype == F32 else port.random(rng) for port in graph.inputs]
        for kind in kinds
    ]


def every_function():
    net = Net(3)
    a, b, column = (net.input(*shape, dtype=F32) for shape in ((11, 23), (23,), (11, 1)))
    choice = net.input(11, 23, dtype=bool)
    operands = {1: (a,), 2: (a, b), 3: (choice, a, column)}
    results = [net.add(ops.Function(name), *operands[arity(name)]) for name in FUNCTIONS]
    results += [net.add(ops.Function(name), column, b) for name in ("sub", "div", "maximum")]
    constants = [("pow", 2), ("pow", 0.3), ("pow", -0.5), ("pow", 1), ("mul", 1), ("mul", -1), ("maximum", 0)]
    results += [net.add(ops.Function(name), a, net.constant(np.array(value, F32))) for name, value in constants]
    results += [net.add(ops.Reduce(name, axis), a) for name in REDUCTIONS for axis in (0, 1)]
    results += [net.add(ops.Cast(np.dtype(dtype)), a) for dtype in (bool, np.int8, np.int32, np.int64)]
    for dtype in (np.int8, np.int16):
        quant = ir.Quant(4 / np.iinfo(dtype).max, -7)
        results.append(stored := net.add(ops.Quantize(quant, np.dtype(dtype)), a, quant=quant))
        results += [net.dequantize(stored), net.add(ops.Cast(np.dtype(F32)), stored)]
    return net.finish(*results)


def float_conv(net, x, outputs, kernel=(1, 1), stride=(1, 1), before=(0, 0), after=None, dilation=(1, 1), groups=1):
    window = ir.Window(kernel, stride, before, before if after is None else after, dilation)
    bias = net.floats(outputs) * (net.rng.random(outputs) < 0.5)
    return net.add(ops.FloatConv(net.floats(outputs, *kernel, x.shape[3] // groups), bias, window), x)


def random_products(seed=0, count=24):
    net, outputs = Net(seed), []
    for _ in range(count):
        kernel, stride, dilation = (
            (net.pick(1, 1, 2, 3), net.pick(*wide)) for wide in ((1, 2, 3, 5, 9), (1, 2, 3), (1, 2))
        )
        groups, (depth, each) = net.pick(1, 1, 3, 10), net.pick((1, 1), (1, 1), (1, 6), (3, 2), (8, 13), (35, 26))
        before, after = ((net.between(0, 2), net.pick(0, 0, 1, 4)) for _ in range(2))
        size = [(kernel[axis] - 1) * dilation[axis] + net.pick(1, 1, 2, (4, 29)[axis]) for axis in (0, 1)]
        x = net.input(net.pick(1, 1, 2), *size, min(groups, 30 // depth + 1) * depth, dtype=F32)
        groups, padding = x.shape[3] // depth, net.pick((before, after), ((0, 0), (0, 0)))
        outputs.append(float_conv(net, x, groups * each, kernel, stride, *padding, dilation, groups))
    return net.finish(*(y for y in outputs if len(np.unique(net.values[y])) > y.shape[3]))  # not bias alone


def few_channels():
    """Rows that fill the widest tile, for each size of block."""
    net = Net(0)
    x = net.input(1, 1, 60, 5, dtype=F32)
    return net.finish(*(float_conv(net, x, channels) for channels in range(1, 5)))


def every_layer():
    net = Net(2)
    shapes = (2, 6, 9, 6), (1, 3, 11, 133), (1, 1, 1, 37), (1, 2, 3, 5), (2, 7, 7), (2, 7, 18), (1, 7, 29), (1, 1, 7)
    picture, deep, row, patch, square, wide, matrix, vector = (net.input(*shape, dtype=F32) for shape in shapes)
    window = ir.Window((3, 2), (2, 1), (1, 1), (1, 1))
    return net.finish(
        float_conv(net, picture, 17, (3, 3), before=(1, 1)),
        float_conv(net, picture, 6, (3, 2), (2, 1), (2, 0), dilation=(2, 3), groups=2),
        float_conv(net, picture, 6, (2, 7), (1, 2), (0, 3), groups=6),
        float_conv(net, picture, 12, (1, 2), groups=6),
        float_conv(net, float_conv(net, deep, 133, (3, 3), before=(1, 1), groups=133), 3),
        float_conv(net, row, 27),
        float_conv(net, patch, 5, (2, 3)),
        net.add(ops.FloatMatMul(), square, wide),
        net.add(ops.FloatMatMul(), vector, matrix),
        *(net.add(op, picture) for op in (ops.MaxPool(window), ops.AvgPool(window), ops.Bilinear((9, 5), True))),
        *(net.add(ops.FloatSoftmax(), x) for x in (square, matrix)),
        net.add(ops.FloatNorm(net.floats(29), net.floats(29), 1e-5, True), matrix),
        net.add(ops.FloatNorm(net.floats(7), net.floats(7), 0.0, False), square),
    )


def triangles(bands, bins):
    """Overlapping bands that widen, as mel bands do."""
    corners, at = np.geomspace(2, bins + 1, bands + 2)[:, None] - 2, np.arange(bins)
    rising, falling = (
        (at - corners[:-2]) / np.diff(corners, axis=0)[:-1],
        (corners[2:] - at) / np.diff(corners, axis=0)[1:],
    )
    return np.minimum(rising, falling).clip(0).astype(F32)


def every_transform():
    net = Net(4)
    signal, bank = net.input(2, 530, dtype=F32), FilterBank.of(triangles(13, 201), net.floats(13))
    outputs = [
        net.add(Stft(net.floats(size), hop), signal) for size, hop in ((4, 200), (30, 170), (60, 251), (512, 17))
    ]
    outputs.append(net.add(Stft(net.floats(400), 65, Magnitude(squared=True), bank), signal))
    outputs.append(net.add(Magnitude(squared=False), outputs[2]))
    pcm = net.input(2, 90, dtype=np.int16)
    paddings = [(signal, 24, True), (pcm, 30, True), (pcm, 11, False), (pcm, 0, False)]
    outputs += [net.add(Stft(net.floats(48), 47, None, None, *padding), x) for x, *padding in paddings]
    outputs.append(net.add(bank, net.input(3, 201, dtype=F32)))
    for length in (2, 20, 45, 240):
        x = net.input(2, length, 2, dtype=F32)
        outputs += [
            net.add(Fft(inverse=length != 20), x),
            net.add(InverseRealFft(), net.input(length + 1, 2, dtype=F32)),
        ]
    return net.finish(*outputs)


def run_on_host(graph, folder, samples):
    """In stored form. The options are those that would change a careless kernel's results."""
    (folder / "net.pte").write_bytes(pte.write(graph))
    for name, text in codegen.generate(folder / "net.pte", "net", codegen.Options("portable")).items():
        (folder / name).write_text(text)
    accessors = [f"input{index}" for index in range(len(graph.inputs))]
    accessors += [f"output{index}" for index in range(len(graph.outputs))]
    (folder / "host.c").write_text(
        '#include "net.c"\n_Alignas(16) static char arena[NET_ARENA_BYTES];\nvoid run(void) { net_invoke(arena); }\n'
        + "".join(f"const void *{name}(void) {{ return net_{name}(arena); }}\n" for name in accessors)
    )
    flags = ["-O1", "-march=native", "-ffp-contract=fast", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "host.c", "-lm", "-o", "net.so"], cwd=folder, check=True)
    library, views = ctypes.CDLL(str(folder / "net.so")), []
    for name, port in zip(accessors, (*graph.inputs, *graph.outputs), strict=True):
        (accessor := library[name]).restype = ctypes.POINTER(ctypes.c_char * port.tensor.nbytes)
        views.append(np.frombuffer(accessor().contents, port.tensor.dtype).reshape(port.tensor.shape))
    for sample in samples:
        for view, values in zip(views, sample, strict=False):
            view[...] = values
        library.run()
        yield [view.copy() for view in views[len(sample) :]]
