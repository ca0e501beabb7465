"""Trees take onnxruntime's branches for every input, on every kernel set."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

from tests.support import replays
from tests.support.nets import check_on_target, kernels_of, options_for
from tests.support.onnx_files import Net, run_onnxruntime
from toolgen import ir
from toolgen.backends.common.trees import BranchingTrees
from toolgen.importers.replay import forest
from toolgen.ir import GraphError
from toolgen.support.errors import ToolgenError

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
SPECIAL = np.float32([0, -0.0, 1e-45, -1e-45, 1e-39, np.inf, -np.inf, 3.4e38, 1, -1])
WIDTH = 3


def random_trees(rng, kind, count, depth, leaf, thresholds):
    """A node's attributes. `leaf` takes a tree's number, and gives a leaf's weights by column."""
    fields = defaultdict(list)
    for tree in range(count):
        waiting, made = [(0, 0)], 1
        while waiting:
            node, level = waiting.pop(0)
            is_leaf = level == depth or rng.random() < 0.05 * level or tree == 1
            own = {
                "treeids": tree,
                "nodeids": node,
                "featureids": rng.integers(WIDTH),
                "values": rng.choice(thresholds),
            }
            own["modes"] = "LEAF" if is_leaf else f"BRANCH_{rng.choice(MODES, p=[0.225] * 4 + [0.05] * 2)}"
            own |= {"truenodeids": made * (not is_leaf), "falsenodeids": (made + 1) * (not is_leaf)}
            for name, value in (own | {"missing_value_tracks_true": rng.integers(2)}).items():
                fields[f"nodes_{name}"].append(value)
            for column, weight in leaf(tree).items() if is_leaf else ():
                for name, value in {"treeids": tree, "nodeids": node, "ids": column, "weights": float(weight)}.items():
                    fields[f"{kind}_{name}"].append(value)
            if not is_leaf:
                waiting, made = [*waiting, (made, level + 1), (made + 1, level + 1)], made + 2
    return {**fields, "domain": "ai.onnx.ml"}


def hard_inputs(rng, thresholds, count, rows=1):
    """At the thresholds, one step to either side, and NaN."""
    with np.errstate(over="ignore"):
        near = [thresholds, *(np.nextafter(thresholds, np.float32(side)) for side in (np.inf, -np.inf))]
    x = rng.choice(np.concatenate(near), (count, rows, WIDTH))
    return np.where(rng.random(x.shape) < 0.1, np.float32(np.nan), x)


def ensemble(name, rng, net, x, thresholds):
    """Their weights are whole, so that another leaf shows as another sum."""
    columns, leaf = {
        "votes": (5, lambda tree: {rng.integers(5): 1}),
        "rows": (5, lambda tree: dict(enumerate(rng.integers(-300, 300, 5)))),
        "values": (5, lambda tree: {tree % 5: rng.integers(-9, [9, 200, 50_000][tree % 3])}),
        "margin": (2, lambda tree: {0: rng.integers(-900, 900)}),
    }[name]
    fields = random_trees(rng, "class", 21, 8, leaf, thresholds)
    if name == "votes":  # its tree of one leaf would otherwise be part of the bases
        fields["base_values"] = [0.0] * columns
    return net.TreeEnsembleClassifier(x, results=2, classlabels_int64s=list(range(columns)), **fields)


def operator_of(path):
    (call,) = [call for call in replays.source(path).module.calls if call.function is forest.scores]
    return call.args[1].op


@pytest.fixture(scope="module")
def forests(tmp_path_factory):
    """A graph of one ensemble of each kind, its samples, and onnxruntime's results."""
    rng, graph, folder = np.random.default_rng(0), ir.Graph(), tmp_path_factory.mktemp("trees")
    thresholds = np.concatenate([np.tile(SPECIAL, 20), rng.normal(size=2000).astype("f")])
    graph.inputs = [ir.Port(x := ir.Tensor((25, WIDTH), np.dtype("f")), (0, 1))]
    samples, expected = [[rows] for rows in hard_inputs(rng, thresholds, 8, 25)], []
    for name in ("votes", "rows", "values", "margin"):
        net = Net()
        path = net.save(folder / "model.onnx", *ensemble(name, rng, net, net.input("x", ["n", WIDTH]), thresholds))
        graph.add(operator_of(path), x)
        graph.outputs += [ir.Port(y, tuple(range(len(y.shape)))) for y in graph.nodes[-1].outputs]
        expected.append([results[::-1] for results in run_onnxruntime(path, samples)])
    return graph, samples, [[y for results in row for y in results] for row in zip(*expected, strict=True)]


def test_the_reference_takes_onnxruntimes_branches(forests):
    graph, samples, expected = forests
    assert len(np.unique(graph.nodes[0].op.limits)) > 256 * WIDTH  # so each feature has several windows
    for sample, wanted in zip(samples, expected, strict=True):
        assert [y.tolist() for y in ir.Reference(graph).run(sample)] == [y.tolist() for y in wanted]


@pytest.mark.parametrize(
    ("kernels", "board"), [("helium", "corstone300"), ("dsp", "mps2_an386"), ("portable", "mps2_an386")]
)
def test_the_target_equals_the_reference(forests, kernels, board):
    graph, samples, _ = forests
    assert {kernel for _, kernel in kernels_of(graph, kernels, board)} == {f"{kernels}_trees_f32"}
    check_on_target(graph, samples, kernels=kernels, board=board, interrupts=True)


@pytest.mark.parametrize("thresholds", [np.arange(16) + 0.5, [0.5], np.arange(256, 512), np.arange(1, 9) * 1e-45])
def test_limits_on_a_grid_need_no_search(thresholds, tmp_path):
    rng, net, graph, thresholds = np.random.default_rng(2), Net(), ir.Graph(), np.float32(thresholds)
    fields = random_trees(rng, "target", 12, 6, lambda _: {0: rng.integers(99)}, thresholds)
    fields["nodes_modes"] = ["LEAF" if mode == "LEAF" else "BRANCH_LEQ" for mode in fields["nodes_modes"]]
    path = net.save(tmp_path / "model.onnx", net.TreeEnsembleRegressor(net.input("x", ["n", WIDTH]), **fields))
    graph.inputs = [ir.Port(x := ir.Tensor((50, WIDTH), np.dtype("f")), (0, 1))]
    graph.outputs = [ir.Port(graph.add(operator_of(path), x), (0, 1))]
    assert len(BranchingTrees(graph.nodes[0], options_for("helium").target).searched) <= 1  # a lone leaf's limit is 0
    check_on_target(graph, [[rows] for rows in hard_inputs(rng, np.concatenate([thresholds, SPECIAL]), 4, 50)])


def test_many_features_and_many_limits_of_one():
    rng, graph = np.random.default_rng(1), ir.Graph()
    features, thresholds = [0] * 2500 + list(range(1, 200)), rng.normal(size=2699).astype("f")
    leaves = [(float(weight),) for weight in rng.integers(1, 99, len(features))]
    roots = [
        forest.Split.of("LEQ", *parts, False, (0.0,), leaf)
        for *parts, leaf in zip(features, thresholds, leaves, strict=True)
    ]
    graph.inputs = [ir.Port(x := ir.Tensor((1, 200), np.dtype("f")), (0, 1))]
    graph.outputs = [ir.Port(graph.add(forest.Forest.of(roots, np.zeros(1), True, False).op, x), (0, 1))]
    assert kernels_of(graph, "dsp", "mps2_an386") == [("tree_ensemble", "dsp_trees_f32")]
    check_on_target(
        graph, [[row] for row in rng.normal(size=(6, 1, 200)).astype("f")], kernels="dsp", board="mps2_an386"
    )


def test_the_newest_operator_with_sets_and_double_thresholds(tmp_path):
    net = Net(21, 5)
    tensors = {
        "nodes_splits": np.array([0.1, 0, 0.7]),  # float32 has neither
        "nodes_modes": np.uint8([0, 6, 2]),
        "membership_values": np.array([1, 3, np.nan]),
        "leaf_weights": np.array([1.0, 2, 4, 8]),
    }
    y = net.TreeEnsemble(
        net.input("x", ["n", 2], "float64"), domain="ai.onnx.ml", n_targets=2, tree_roots=[0],
        nodes_featureids=[0, 1, 0], nodes_truenodeids=[1, 0, 2], nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 3], nodes_falseleafs=[0, 1, 1], leaf_targetids=[0, 1, 0, 1],
        **{name: numpy_helper.from_array(array) for name, array in tensors.items()},
    )  # fmt: skip
    path = net.save(tmp_path / "model.onnx", y)
    x = np.float32([[first, second] for first in (0, 0.1, 0.7, 1) for second in range(4)])
    ((expected,),) = run_onnxruntime(path, [[x.astype(float)]])
    assert operator_of(path).compute(x)[0].tolist() == expected.tolist() and len(np.unique(expected)) == 5


def test_a_few_huge_leaves_do_not_coarsen_the_rest(tmp_path):
    rng, net, thresholds = np.random.default_rng(0), Net(), np.linspace(-1, 1, 99, dtype="f")
    fields = random_trees(
        rng, "target", 6, 6, lambda _: {0: rng.lognormal() * 1e5 ** (rng.random() < 0.02)}, thresholds
    )
    path = net.save(
        tmp_path / "model.onnx", net.TreeEnsembleRegressor(net.input("x", ["n", WIDTH]), n_targets=1, **fields)
    )
    ((expected,),) = run_onnxruntime(path, [[x := hard_inputs(rng, thresholds, 1, 300)[0]]])
    assert expected.max() > 1e4 and np.allclose(operator_of(path).compute(x)[0], expected, 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda op: {"children": np.zeros_like(op.children)}, "neither a later node"),
        (lambda op: {"features": op.features + WIDTH}, "no such feature"),
        (lambda op: {"columns": op.columns + 1}, "columns do not fit"),
        (lambda op: {"leaves": op.leaves << 29}, "overflow"),
    ],
)
def test_a_damaged_operator_is_refused(forests, change, message):
    node = forests[0].nodes[0]
    with pytest.raises(GraphError, match=message):
        replace(node.op, **change(node.op)).result_types(node.inputs)


def test_a_tree_that_leads_back_to_its_root_is_refused(tmp_path):
    rng, net = np.random.default_rng(0), Net()
    fields = random_trees(rng, "target", 1, 2, lambda _: {0: 1}, SPECIAL)
    fields["nodes_truenodeids"][0] = 0
    path = net.save(tmp_path / "model.onnx", net.TreeEnsembleRegressor(net.input("x", [1, WIDTH]), **fields))
    with pytest.raises(ToolgenError, match="TreeEnsembleRegressor: its inputs or attributes do not fit"):
        replays.source(path)
