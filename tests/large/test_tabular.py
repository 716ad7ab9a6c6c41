"""Models that scikit-learn, LightGBM and XGBoost have trained agree with ONNX Runtime, with no plugin named."""

import warnings

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import cluster, decomposition, ensemble, linear_model, naive_bayes, neighbors, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher, text
from sklearn.feature_selection import SelectKBest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline as pipe

from support import assert_close, run, run_onnxruntime
from tabular_models import ENSEMBLES, table

X, CLASSES = table(3, 400, 8)
HOLES = table(3, 400, 8, missing=0.1)[0]
NAMES, TWO, NUMBERS = np.array(["ash", "élan", "oak"])[CLASSES], CLASSES > 0, X[:, 0] * 2 + np.sin(X[:, 1])
FRAME = pd.DataFrame(
    {
        "size": HOLES[:, 0],
        "age": X[:, 1],
        "town": np.array(["Köln", "", "Oslo", "Rome"], object)[(X[:, 2] % 4).astype(int)],
    }
)
FRAME = FRAME.astype({"town": object})
WORDS = np.array(
    ["the", "a", "red", "green", "big", "tree", "leaf", "Oak", "ash", "grows", "falls", "in", "winter", "Größe"]
)
TEXTS = np.array(
    [" ".join(WORDS[(np.abs(row * 7).astype(int) + label) % len(WORDS)]) + "." for row, label in zip(X, CLASSES)],
    object,
)


def by_column(encoder):
    numbers = pipe(SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    return make_column_transformer((numbers, ["size", "age"]), (encoder, ["town"]))


PIPELINES = {
    "one-hot logistic": (
        pipe(by_column(preprocessing.OneHotEncoder(handle_unknown="ignore")), linear_model.LogisticRegression()),
        FRAME,
        NAMES,
    ),
    "ordinal forest": (
        pipe(by_column(preprocessing.OrdinalEncoder()), ensemble.RandomForestClassifier(20)),
        FRAME,
        NAMES,
    ),
    "imputed strings": (
        pipe(
            by_column(pipe(SimpleImputer(missing_values="", strategy="most_frequent"), preprocessing.OneHotEncoder())),
            ensemble.GradientBoostingRegressor(),
        ),
        FRAME,
        NUMBERS,
    ),
    "tf-idf bayes": (
        pipe(text.TfidfVectorizer(ngram_range=(1, 2), lowercase=False), naive_bayes.MultinomialNB()),
        TEXTS,
        NAMES,
    ),
    "counts sgd": (
        pipe(text.CountVectorizer(lowercase=False), linear_model.SGDClassifier(loss="modified_huber")),
        TEXTS,
        TWO,
    ),
    "histogram boosting": (ensemble.HistGradientBoostingClassifier(max_iter=20), HOLES, NAMES),
    "histogram regression": (ensemble.HistGradientBoostingRegressor(max_iter=20), HOLES, NUMBERS),
    "tree with holes": (tree.DecisionTreeClassifier(), HOLES, TWO.astype(int)),
    "imputed extra trees": (pipe(SimpleImputer(), ensemble.ExtraTreesRegressor(10)), HOLES, np.c_[NUMBERS, X[:, 3]]),
    "neighbour imputer": (pipe(KNNImputer(), linear_model.Ridge()), HOLES, NUMBERS),
    "svc": (pipe(preprocessing.MinMaxScaler(), svm.SVC(probability=True)), X, NAMES),
    "svc of two": (svm.SVC(kernel="poly"), X, TWO.astype(int)),
    "svc scores": (svm.NuSVC(), X, CLASSES),
    "svr": (pipe(preprocessing.RobustScaler(), svm.SVR()), X, NUMBERS),
    "one-class svm": (svm.OneClassSVM(), X, None),
    "linear svc": (svm.LinearSVC(), X, CLASSES),
    "normalised svr": (pipe(preprocessing.Normalizer(), svm.LinearSVR()), X, NUMBERS),
    "pca lasso": (pipe(preprocessing.PolynomialFeatures(), decomposition.PCA(6), linear_model.Lasso(0.1)), X, NUMBERS),
    "bins bernoulli": (
        pipe(
            preprocessing.KBinsDiscretizer(encode="onehot-dense"), preprocessing.Binarizer(), naive_bayes.BernoulliNB()
        ),
        X,
        CLASSES,
    ),
    "selected perceptron": (pipe(SelectKBest(k=5), MLPClassifier(max_iter=50)), X, NAMES),
    "neighbours": (neighbors.KNeighborsClassifier(), X, CLASSES),
    "adaboost": (ensemble.AdaBoostClassifier(n_estimators=10), X, CLASSES),
    "boosting of two": (ensemble.GradientBoostingClassifier(n_estimators=20), X, TWO.astype(int)),
    "isolation forest": (ensemble.IsolationForest(n_estimators=5), X, None),
    "calibrated": (CalibratedClassifierCV(linear_model.RidgeClassifier(), method="isotonic"), X, CLASSES),
    "stacking": (
        ensemble.StackingClassifier([("a", naive_bayes.GaussianNB()), ("b", tree.DecisionTreeClassifier())]),
        X,
        CLASSES,
    ),
    "one against the rest": (OneVsRestClassifier(linear_model.LogisticRegression()), X, CLASSES),
    "k-means": (cluster.KMeans(4), X, None),
    "mixture": (GaussianMixture(3), X, None),
    "gaussian process": (GaussianProcessRegressor(kernels.RBF(), alpha=0.1), X.astype("float64"), NUMBERS),
}


def assert_agrees(model, feeds):
    for ours, theirs in zip(run(model, feeds), run_onnxruntime(model, feeds), strict=True):
        if isinstance(theirs, list):  # A map for each row.
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            ours, theirs = (np.array([list(row.values()) for row in rows]) for rows in (ours, theirs))
        assert_close(ours, theirs)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline(name):
    estimator, x, y = PIPELINES[name]
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(x[:300], None if y is None else y[:300])
        model = to_onnx(estimator, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    assert_agrees(model, {column: x[300:][[column]].to_numpy() for column in x} if x is FRAME else {"X": x[300:]})


def test_a_pipeline_that_takes_a_dict():
    rows = [{"a": row[0], "é": row[1], word: 1.0} for row, word in zip(X.tolist(), NAMES.tolist())]
    estimator = pipe(DictVectorizer(sparse=False), linear_model.LinearRegression()).fit(rows, NUMBERS)
    model = to_onnx(estimator, initial_types=[("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))])
    assert_agrees(model, {"X": rows[0] | {"unseen": 3.0}})


def test_hashed_features():
    words = np.array([sentence.split()[:3] for sentence in TEXTS], object)
    hasher = FeatureHasher(16, input_type="string", dtype=np.float32).fit(words)
    assert_agrees(to_onnx(hasher, initial_types=[("X", StringTensorType([None, 3]))]), {"X": words})


@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensemble(name):
    model, x = ENSEMBLES[name](rows=1000)
    assert_agrees(model, {"X": x})
    assert_agrees(model, {"X": x[:1]})
