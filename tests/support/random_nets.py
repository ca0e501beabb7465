"""Seeded random graphs of every integer operator, with awkward sizes."""

from tests.support.nets import Net, is_lively, samples_for
from toolgen import ir
from toolgen.ir import ops

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 40, 70)
LARGEST = 20_000


def window(net, x):
    axes = []
    for extent in x.shape[1:3]:
        kernel, dilation = net.pick(1, 2, 3, 3, 3, 4, 5), net.pick(1, 1, 1, 1, 2, 3)
        span = (kernel - 1) * dilation + 1
        before = net.pick(0, span // 2, span // 2, span - 1, net.between(0, span))
        after = max(net.pick(before, before, 0, net.between(0, span)), span - extent - before)
        axes.append(
            (1, 1, 0, 0, 1)
            if extent == 1 and net.pick(0, 1, 1)
            else (kernel, net.pick(1, 1, 2, 3), before, after, dilation)
        )
    return tuple(zip(*axes, strict=True))


def conv(net, x):
    return net.conv(x, net.pick(*CHANNELS), *window(net, x))


def pointwise(net, x):
    return net.conv(x, net.pick(*CHANNELS), stride=net.pick((1, 1), (1, 1), (2, 2), (1, 3)))


def grouped(net, x):
    channels = x.shape[3]
    groups = net.pick(channels, net.pick(*(count for count in range(1, channels + 1) if channels % count == 0)))
    return net.conv(x, groups * net.pick(1, 1, 1, 2, 3, 4, 6), *window(net, x), groups=groups)


def transposed(net, x):
    kernel, stride = (net.between(1, 4), net.between(1, 4)), (net.between(1, 3), net.between(1, 3))
    padding, extra = (
        tuple(net.between(0, (size - 1) // share) for size in pair) for pair, share in ((kernel, 2), (stride, 1))
    )
    groups = net.pick(1, 1, x.shape[3])
    return net.transposed(
        x, groups * net.between(1, 5), kernel, stride, padding, extra, net.pick((1, 1), (1, 1), (2, 1)), groups
    )


def pool(net, x):
    axes = []
    for extent in x.shape[1:3]:
        kernel = min(net.pick(1, 2, 2, 3, 3, 7, extent), extent)
        stride, before = net.pick(1, 2, kernel), net.pick(0, kernel // 2)
        last = min((extent + 2 * before - kernel + net.pick(0, stride - 1)) // stride, (extent + before - 1) // stride)
        axes.append((kernel, stride, before, max(last * stride + kernel - before - extent, 0)))
    return net.add(net.pick(ops.MaxPool, ops.AvgPool)(ir.Window(*zip(*axes, strict=True))), x)


def residual(net, x):
    y = net.conv(x, net.pick(x.shape[3], 16), (3, 3), before=(1, 1)) if net.pick(0, 1) else net.conv(x, 3 * x.shape[3])
    y = net.conv(y, y.shape[3], (3, 3), before=(1, 1), groups=y.shape[3])
    return net.sum(net.conv(y, x.shape[3]), x)


def broadcast(net, x):
    shape = tuple(net.pick(1, extent) for extent in x.shape)[net.pick(0, 0, 2, 3) :]
    other = net.pick(net.input, lambda *shape: net.constant(net.bytes(*shape)), lambda *_: x)(*shape)
    a, b = net.pick((x, other), (other, x))
    match net.between(0, 5):
        case 5:
            return net.add(ops.Function("where"), net.input(*net.pick(shape, x.shape), dtype=bool), a, b, quant=x.quant)
        case 0 | 1:
            return net.sum(a, b, net.pick(1, -1))
        case 2:
            return net.mul(a, b)
        case 3:
            return net.add(ops.Function(net.pick("minimum", "maximum")), a, b)
    quant = ir.Quant(0.05, 4)
    return net.add(ops.ReciprocalDiv(a.quant, b.quant, quant), a, b, quant=quant)


def rearrange(net, x):
    axis = net.between(0, 3)
    extent = x.shape[axis]
    match net.between(0, 6):
        case 0 | 1:
            return net.add(ops.Transpose(tuple(net.rng.permutation(4).tolist())), x)
        case 2:
            return net.add(ops.Slice(axis, net.between(0, extent // 2), extent, net.pick(1, 1, 2)), x)
        case 3:
            return net.add(ops.Concat(axis), x, net.pick(x, net.table(x), net.add(ops.Slice(axis, 0, 1), x)))
        case 4:
            before, after = ((0, net.between(0, 2), net.between(0, 2), net.pick(0, 0, 1)) for _ in range(2))
            return net.add(ops.Pad(before, after, net.pick(x.quant.zero_point, -128)), x)
        case 5:
            return net.add(ops.Gather(axis), x, net.constant(net.rng.integers(0, extent, extent + 1)))
    return net.add(ops.Reshape(tuple(net.rng.permutation(x.shape).tolist())), x)


def resize(net, x):
    return net.add(ops.Bilinear((net.between(1, 12), net.between(1, 12)), bool(net.pick(0, 1))), x)


def extreme(net, x):
    return net.add(ops.Reduce(net.pick("amax", "amin"), net.between(0, 3)), x)


def along_rows(net, x):
    match net.between(0, 3):
        case 0:
            return net.table(x)
        case 1:
            return net.norm(x, centred=x.shape[3] > 2 and bool(net.pick(0, 1)))
        case 2:
            return net.table(net.softmax(x, net.pick(8, 8, 10)))
    return net.linear(x, net.pick(*CHANNELS), uniform=bool(net.pick(0, 1)))


def dense(net, x):
    flat = net.add(ops.Reshape((x.shape[0], x.size // x.shape[0])), net.add(ops.Transpose((0, 3, 1, 2)), x))
    y = net.linear(flat, net.pick(*CHANNELS))
    return net.add(ops.Reshape((y.shape[0], 1, 1, y.shape[1])), y)


def attention(net, x):
    heads, depth, tokens = (
        net.between(1, 3),
        net.pick(3, 8, 16, 20, 50, 120),
        min(x.size // x.shape[3], net.pick(5, 9, 18)),
    )
    rows = net.add(ops.Slice(0, 0, tokens), net.add(ops.Reshape((x.size // x.shape[3], x.shape[3])), x))
    packed = net.add(ops.Reshape((tokens, 3, heads, depth)), net.linear(rows, 3 * heads * depth))
    packed = net.add(ops.Transpose((1, 2, 0, 3)), packed)
    q, k, v = (net.add(ops.Reshape((heads, tokens, depth)), net.add(ops.Slice(0, n, n + 1), packed)) for n in range(3))
    y = net.matmul(net.softmax(net.matmul(q, k)), net.add(ops.Transpose((0, 2, 1)), v))
    return net.add(ops.Reshape((1, 1, tokens, heads * depth)), net.add(ops.Transpose((1, 0, 2)), y))


def recurrent(net, x):
    sequence = net.add(ops.Reshape((x.shape[1] * x.shape[2], x.shape[0], x.shape[3])), x)
    y, *_ = net.recurrent(sequence, net.pick("lstm", "gru"), net.pick(1, 5, 8, 19, 60), reverse=bool(net.pick(0, 1)))
    return net.add(ops.Reshape((*x.shape[:3], y.shape[2])), y)


LAYERS = (conv, conv, pointwise, grouped, grouped, transposed, pool, pool, residual, broadcast, broadcast)
LAYERS += (rearrange, rearrange, resize, extreme, along_rows, along_rows, dense, attention, recurrent)


def random_graph(seed, layers=LAYERS):
    """The first attempt under this seed whose outputs vary. Some inner tensors are outputs too, to hide no fault."""
    for attempt in range(100):
        net = Net((seed, attempt), stock=seed % 3 == 0)
        x = net.input(net.pick(1, 1, 1, 2), net.pick(1, 4, 7, 12, 17), net.pick(1, 3, 6, 9, 23), net.pick(*CHANNELS))
        tensors = []
        while len(tensors) < 2 + seed % 6 and x.size <= LARGEST:
            tensors.append(x := net.pick(*layers)(net, x))
        graph = net.finish(*(tensor for tensor in tensors[:-1] if net.pick(0, 0, 1)), x)
        if (
            tensors
            and x.size <= LARGEST
            and is_lively([ir.Reference(graph).run(sample) for sample in samples_for(graph)])
        ):
            return graph
    raise AssertionError("no lively graph")
