"""Models of scikit-learn, XGBoost and LightGBM, as their converters write them by default."""

import subprocess
import warnings

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import compose, datasets, ensemble, impute, linear_model, neighbors, neural_network, svm
from sklearn import preprocessing as prepare
from sklearn.pipeline import make_pipeline

from tests.support import replays
from tests.support.onnx_files import Net, run_onnxruntime
from tests.support.torch_models import export_file, sqnr
from toolgen import codegen, data, pte
from toolgen.accuracy.samples import Calls
from toolgen.importers.onnx import importer

X, CLASSES = datasets.make_classification(
    300, 5, n_informative=4, n_redundant=0, n_classes=3, flip_y=0.2, random_state=0
)
X = np.column_stack([X[:, :4] * [1, 0.1, 30, 5] + [0, 1, 400, 18], X[:, 4].round().clip(-2, 2) + 2]).astype("f")
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X).astype("f")
TWO, VALUES = CLASSES % 2, X[:, 0] + X[:, 2] / 9 + X[:, 4] % 2 * 20
NAMES = ['a "b"\\', "café??/", "walk */"]
TRAINED = 150
ML = {"domain": "ai.onnx.ml"}
ONE_THREAD = {"n_estimators": 6, "n_jobs": 1}


def scaled(model):
    return make_pipeline(prepare.StandardScaler(), model)


def columns(model):
    parts = [prepare.Normalizer(), prepare.Binarizer(), prepare.OneHotEncoder(), prepare.OrdinalEncoder()]
    steps = zip("abcd", parts, ([0, 1, 3], [0], [4], [4]), strict=True)
    return make_pipeline(compose.ColumnTransformer(list(steps)), model)


CASES = {
    "forest with names": (ensemble.RandomForestClassifier(8, max_depth=5), GAPS, np.array(NAMES)[CLASSES]),
    "ties that round up": (ensemble.RandomForestClassifier(20), X, TWO * 5 + 2),
    "ties that do not": (ensemble.RandomForestClassifier(10), X, TWO),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=6), X, TWO),
    "two targets": (scaled(ensemble.ExtraTreesRegressor(4)), X, np.column_stack([VALUES, CLASSES / 1e3])),
    "linear svm": (svm.LinearSVC(), X, CLASSES),
    "isolation": (ensemble.IsolationForest(n_estimators=2, max_samples=16), X, None),
    "xgboost": (xgboost.XGBClassifier(**ONE_THREAD), GAPS, CLASSES),
    "lightgbm": (lightgbm.LGBMClassifier(**ONE_THREAD, learning_rate=0.5, verbose=-1), GAPS, TWO),
    "logistic": (make_pipeline(impute.SimpleImputer(), linear_model.LogisticRegression()), GAPS, CLASSES),
    "encoders": (columns(linear_model.Ridge()), X, VALUES),
    "svm": (svm.SVC(gamma=0.01, C=10), X, TWO),
    "svm with probabilities": (scaled(svm.SVC(probability=True, kernel="poly")), X, CLASSES),
    "neighbours": (scaled(neighbors.KNeighborsClassifier(3)), X, CLASSES),
    "one class": (scaled(svm.OneClassSVM(nu=0.2)), X, None),
    "network": (scaled(neural_network.MLPClassifier(8, max_iter=20)), X, np.array(NAMES)[CLASSES]),
}


def converted(path, model, x, y):
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[:TRAINED], None if y is None else y[:TRAINED])
        library, types = type(model).__module__.split(".")[0], [("x", FloatTensorType([None, x.shape[1]]))]
        if library == "sklearn":
            onnx.save(to_onnx(model, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), path)
        else:
            onnx.save(getattr(onnxmltools, f"convert_{library}")(model, initial_types=types), path)
    return path


def assert_onnxruntimes(exported, path, x, least_db=50):
    actual = exported.decoded(exported.stored_outputs(Calls([x[:, None]])))
    for got, wanted in zip(actual, run_onnxruntime(path, [[x]])[0], strict=True):
        wanted = np.array([list(row.values()) for row in wanted]) if isinstance(wanted, list) else wanted
        got = got.reshape(wanted.shape)
        if wanted.dtype.kind == "f":
            assert min(map(sqnr, wanted.T, got.T)) > least_db
        else:
            assert len(np.unique(got)) > 1
            assert (
                np.array(exported.graph.outputs[0].classes)[got] if wanted.dtype == "O" else got
            ).tolist() == wanted.tolist()


@pytest.mark.parametrize("name", CASES)
def test_with_no_samples_it_gives_onnxruntimes_answers(name, tmp_path):
    model, x, y = CASES[name]
    exported = export_file(path := converted(tmp_path / "model.onnx", model, x, y), precision="auto")
    assert not exported.samples.accuracy["warnings"]
    assert_onnxruntimes(exported, path, x[TRAINED:])
    if name == "ties that round up":
        assert exported.graph.outputs[0].classes == ("2", "7") and "classes" not in exported.samples.accuracy
    if name in ("xgboost", "logistic"):
        calls = exported.samples.calibration
        assert np.array_equal(
            *(exported.decoded(rows)[1] for rows in (exported.on_target(), exported.stored_outputs(calls)))
        )


def test_a_forest_has_no_float_layer_takes_missing_values_and_names_its_classes(tmp_path):
    model, x, y = CASES["forest with names"]
    path = converted(tmp_path / "model.onnx", model, x, y)
    np.savez(labelled := tmp_path / "labelled.npz", input0=x[TRAINED:], target=y[TRAINED:])
    exported = replays.export(path, x[:20], strict=True, validation_data=labelled)
    labels = run_onnxruntime(path, [[x[TRAINED:]]])[0][0]
    assert exported.operators == ["tree_ensemble"] and not exported.float_layers
    assert exported.samples.accuracy["top1_quantised"] == pytest.approx(np.mean(labels == y[TRAINED:]), abs=1e-3)
    assert np.isnan(data.read(labelled, data.Wanted.by(exported.graph, exported.samples)).inputs[0]).any()

    (tmp_path / "m.pte").write_bytes(pte.write(exported.graph))
    (tmp_path / "m.h").write_text(codegen.generate(tmp_path / "m.pte", "m", codegen.Options())["m.h"])
    main = "const char *n[] = M_CLASS_NAMES; int main(void) { for (int i = 0; i < M_CLASS_COUNT; i++) puts(n[i]); }"
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "m.h"\n{main}\n')
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", encoding="utf-8").splitlines() == NAMES


def test_precision_int8_quantises_a_linear_model(tmp_path):
    path = converted(tmp_path / "model.onnx", scaled(linear_model.Ridge()), X / X.std(0), VALUES)
    exported = replays.export(path, (X / X.std(0))[:TRAINED], precision="int8")
    assert "linear" in exported.operators and not exported.float_layers
    assert_onnxruntimes(exported, path, (X / X.std(0))[TRAINED:], 20)


RARE_FORMS = {
    "one margin": lambda net, x, n: net.LinearClassifier(
        x, results=2, coefficients=[1.0, -2.0], intercepts=[0.5], classlabels_ints=[4, 9], **ML
    ),
    "softmax of what is not zero": lambda net, x, n: [
        net.LinearRegressor(x, coefficients=[1.0, 0, 0, 0, 0, 1], targets=3, post_transform="SOFTMAX_ZERO", **ML)
    ],
    "linear machines": lambda net, x, n: [
        net.SVMRegressor(x, coefficients=[1.0, -2.0], rho=[0.5], kernel_params=[0.0] * 3, **ML),
        *net.SVMClassifier(
            x,
            results=2,
            coefficients=[1.0, 0, 0, 1, -1, -1],
            rho=[0.5],
            kernel_params=[0.0] * 3,
            classlabels_ints=[3, 4, 5],
            **ML,
        ),
    ],
    "features": lambda net, x, n: [
        net.FeatureVectorizer(x, x, inputdimensions=[3, 1], **ML),
        net.Normalizer(x, norm="MAX", **ML),
        net.Imputer(n, imputed_value_int64s=[7], replaced_value_int64=2, **ML),
    ],
    "labels": lambda net, x, n: [
        net.LabelEncoder(n, keys_int64s=[1, 3, -1], values_floats=[0.5, 2.0, 7.0], default_float=9.0, **ML),
        net.LabelEncoder(n, keys_int64s=[2, 9000], values_int64s=[5, 6], **ML),
        net.LabelEncoder(net.Round(x), keys_floats=[0.0, -1.0], values_int64s=[5, 6], default_int64=3, **ML),
    ],
}


@pytest.mark.parametrize("name", RARE_FORMS)
def test_forms_that_these_converters_do_not_write(name, tmp_path):
    net, rng = Net(), np.random.default_rng(0)
    outputs = RARE_FORMS[name](net, net.input("x", [9, 2]), net.input("n", [9], "int64"))
    path, samples = (
        net.save(tmp_path / "model.onnx", *outputs),
        [[rng.normal(size=(9, 2)).astype("f"), np.arange(-3, 6)]],
    )
    replays.assert_close(replays.traced(importer.load(path), samples), run_onnxruntime(path, samples))
