"""Trees, linear models and their pipelines, from their real exporters, against ONNX Runtime.

Each group of models is joined into one file with one input, as compiling takes most of the time.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ringd

FEATURES = 6


def make_rows(seed, count):
    """The last two columns are categories."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, FEATURES)).astype(np.float32)
    rows[:, 4:] = rng.integers([20, 4], size=(count, 2))
    gaps = np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    return rows, gaps


X, GAPS = make_rows(0, 400)
VALUE = X[:, 0] * X[:, 1] + np.sin(X[:, 4] * 7) + X[:, 2]
TWO = (VALUE > 0).astype(int)
THREE = np.digitize(VALUE, [-0.7, 0.7])
NAMES = np.array(["cat", "dog", "émeu"])[THREE]


def join(models):
    graphs = [onnx.compose.add_prefix(m, f"{name}/").graph for name, m in models.items()]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, FEATURES])
    nodes = [helper.make_node("Identity", ["x"], [graph.input[0].name]) for graph in graphs]
    graph = helper.make_graph(
        nodes + [node for graph in graphs for node in graph.node],
        "joined",
        [x],
        [output for graph in graphs for output in graph.output],
        [tensor for graph in graphs for tensor in graph.initializer],
    )
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def load(daemon, tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    return daemon.load(tmp_path / "model.onnx")


def assert_agrees(kernel, model, rows):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # exporters declare shapes that are not those of their outputs
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    reply = kernel.infer(x=rows)
    for output, wanted in zip(model.graph.output, session.run(None, {"x": rows}), strict=True):
        if isinstance(wanted, list):  # of a ZipMap
            wanted = np.array([list(scores.values()) for scores in wanted], np.float32)
        got = reply[output.name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), output.name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=output.name)
        else:
            np.testing.assert_array_equal(got, wanted, output.name)


def check(daemon, tmp_path, models, with_gaps):
    """The rows of the training meet the thresholds exactly, where a library splits at a value."""
    model = join(models)
    kernel = load(daemon, tmp_path, model)
    for rows in ((X, GAPS)[with_gaps], make_rows(1, 300)[with_gaps], X[:1]):
        assert_agrees(kernel, model, rows)


def from_sklearn(x, **estimators):
    from skl2onnx import to_onnx

    return {
        name: to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 15, "ai.onnx.ml": 3})
        for name, (estimator, y) in estimators.items()
    }


def test_scikit_learns_trees_agree(daemon, tmp_path):
    from sklearn import ensemble

    models = from_sklearn(
        GAPS,
        forest=(ensemble.RandomForestClassifier(7, random_state=0), TWO),
        named=(ensemble.RandomForestClassifier(8, random_state=0), NAMES),
        boosted=(ensemble.HistGradientBoostingClassifier(max_iter=40), THREE * 5 + 1),
        pair=(ensemble.ExtraTreesRegressor(5, random_state=0), np.c_[VALUE, VALUE**2]),
    )
    check(daemon, tmp_path, models, with_gaps=True)


def test_scikit_learns_linear_pipelines_agree(daemon, tmp_path):
    from sklearn import compose, impute, linear_model, preprocessing, svm
    from sklearn.pipeline import make_pipeline

    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), [0, 1, 2]),
        (preprocessing.Binarizer(), [3]),
        (preprocessing.OrdinalEncoder(), [4]),
        (preprocessing.OneHotEncoder(), [5]),
    )
    scaled = make_pipeline(impute.SimpleImputer(), preprocessing.Normalizer(), linear_model.Ridge())
    models = from_sklearn(
        X,
        columns=(make_pipeline(columns, linear_model.LogisticRegression(max_iter=999)), NAMES),
        scaled=(scaled, VALUE),
        margin=(svm.LinearSVC(), TWO),
        descent=(linear_model.SGDClassifier(loss="log_loss", alpha=1, random_state=0), NAMES),
    )
    check(daemon, tmp_path, models, with_gaps=False)
    with pytest.raises(ringd.HandlerError, match="a category that the model does not know"):
        daemon.connect().kernel("model").infer(x=[[0, 0, 0, 0, 0, 9]])


def test_xgboost_and_lightgbm_agree_with_missing_values_and_categories(daemon, tmp_path):
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = {"initial_types": [("x", FloatTensorType([None, FEATURES]))], "target_opset": 15}
    common = {"n_estimators": 12, "n_jobs": 1}

    def extreme(kind, y):
        model = kind(**common, enable_categorical=True, feature_types=[*"qqqqcc"])
        return onnxmltools.convert_xgboost(model.fit(GAPS, y), **inputs)

    def light(kind, y):
        model = kind(**common, verbose=-1, min_data_per_group=5, num_leaves=8)
        return onnxmltools.convert_lightgbm(
            model.fit(GAPS, y, categorical_feature=[4, 5]), **inputs
        )

    models = {
        "xgb_two": extreme(xgboost.XGBClassifier, TWO),
        "xgb_three": extreme(xgboost.XGBClassifier, THREE),
        "xgb_value": extreme(xgboost.XGBRegressor, VALUE),
        "light_two": light(lightgbm.LGBMClassifier, TWO),
        "light_names": light(lightgbm.LGBMClassifier, NAMES),
        "light_value": light(lightgbm.LGBMRegressor, VALUE),
    }
    check(daemon, tmp_path, models, with_gaps=True)


# ---- What no exporter above writes ----

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def stumps(**changes):
    """A tree for each mode and each way for a missing value, which scores a target of its own."""
    trees = range(2 * len(MODES))
    return {
        "n_targets": len(trees),
        "nodes_treeids": [tree for tree in trees for _ in range(3)],
        "nodes_nodeids": [0, 1, 2] * len(trees),
        "nodes_modes": [mode for tree in trees for mode in (MODES[tree // 2], "LEAF", "LEAF")],
        "nodes_featureids": [0] * 3 * len(trees),
        "nodes_values": [0.0] * 3 * len(trees),
        "nodes_missing_value_tracks_true": [tree % 2 for tree in trees for _ in range(3)],
        "nodes_truenodeids": [1, 0, 0] * len(trees),
        "nodes_falsenodeids": [2, 0, 0] * len(trees),
        "target_treeids": [tree for tree in trees for _ in range(2)],
        "target_nodeids": [1, 2] * len(trees),
        "target_ids": [tree for tree in trees for _ in range(2)],
        "target_weights": [value for tree in trees for value in (1.0 + tree, -1.0 - tree)],
    } | changes


def one_input_model(nodes, element, ml_opset):
    x = helper.make_tensor_value_info("x", element, [None, 1])
    outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    opsets = [helper.make_opsetid("ai.onnx.ml", ml_opset), helper.make_opsetid("", 21)]
    graph = helper.make_graph(nodes, "g", [x], outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def regressor(output, **attributes):
    return helper.make_node(
        "TreeEnsembleRegressor", ["x"], [output], domain="ai.onnx.ml", **attributes
    )


def test_every_comparison_and_aggregate_agrees_at_the_threshold_and_beside_it(daemon, tmp_path):
    shared = [tree % 3 for tree in range(12) for _ in range(2)]
    nodes = [regressor("each", **stumps())] + [
        regressor(how, **stumps(aggregate_function=how, n_targets=4, target_ids=shared))
        for how in ("AVERAGE", "MIN", "MAX")
    ]
    model = one_input_model(nodes, TensorProto.FLOAT, 3)
    rows = np.float32([[-np.inf, -1, -1e-45, -0.0, 0, 1e-45, 1, np.inf, np.nan]]).T
    assert_agrees(load(daemon, tmp_path, model), model, rows)


def test_a_tree_ensemble_tests_for_sets_and_compares_in_double_precision(daemon, tmp_path):
    def tensor(values, dtype=np.float64):
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor([6, 0, 6], np.uint8),
        nodes_featureids=[0, 0, 0],
        nodes_splits=tensor([0, 1 + 1e-12, 0]),
        membership_values=tensor([2, 3, 5, np.nan, 7, np.nan]),
        nodes_truenodeids=[0, 1, 2],
        nodes_trueleafs=[1, 1, 1],
        nodes_falsenodeids=[1, 2, 3],
        nodes_falseleafs=[0, 0, 1],
        leaf_targetids=[0, 1, 0, 1],
        leaf_weights=tensor([1, 2, 3, 4]),
    )
    model = one_input_model([node], TensorProto.DOUBLE, 5)
    rows = np.array([[1, 1 + 1e-12, 1 + 2e-12, 2, 3, 4, 5, 7, 8, np.nan]]).T
    assert_agrees(load(daemon, tmp_path, model), model, rows)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0] * 12}, "a tree has a cycle"),
        ({"nodes_truenodeids": [7, 0, 0] * 12}, "tree 0 has no node 7"),
        ({"nodes_nodeids": [0, 1, 1] * 12}, "tree 0 has two nodes 1"),
        ({"nodes_featureids": [1] * 36}, "tests feature 1, but its input has 1"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 items, where 36 are needed"),
        ({"n_targets": 3}, "scores target or class 3, but there are 3"),
        ({"post_transform": "PROBIT"}, "post_transform 'PROBIT' is not supported"),
    ],
)
def test_a_malformed_tree_is_refused_with_its_cause(daemon, tmp_path, changes, message):
    model = one_input_model([regressor("y", **stumps(**changes))], TensorProto.FLOAT, 3)
    with pytest.raises(RuntimeError, match=message):
        load(daemon, tmp_path, model)


def test_strings_are_refused_where_they_would_be_computed_with(daemon, tmp_path):
    words = helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"b"])
    nodes = [
        helper.make_node("Constant", [], ["words"], value=words),
        helper.make_node("Equal", ["words", "words"], ["same"]),
    ]
    with pytest.raises(RuntimeError, match="strings can only be labels"):
        load(daemon, tmp_path, one_input_model(nodes, TensorProto.FLOAT, 3))
