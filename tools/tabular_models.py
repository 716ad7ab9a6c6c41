"""Trains scikit-learn, LightGBM and XGBoost models on seeded data, and exports them to ONNX."""

import warnings
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble

Exported = tuple[onnx.ModelProto, Any]  # With rows that it was not trained on.


def table(classes: int, rows: int, features: int = 30, missing: float = 0) -> tuple[Any, Any]:
    """With no classes, the targets are numbers."""
    if classes:
        x, y = datasets.make_classification(
            rows, features, n_informative=features // 2, n_classes=classes, random_state=0
        )
    else:
        x, y = datasets.make_friedman1(rows, features, noise=1, random_state=0)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    return x.astype(np.float32), y


def exported(estimator: Any, classes: int, *, missing: float = 0, rows: int = 10_000, **fit_options: Any) -> Exported:
    """Classifiers give their probabilities as an array."""
    x, y = table(classes, 2 * rows, missing=missing)
    for column in fit_options.get("categorical_feature", ()):
        x[:, column] = np.floor(np.abs(x[:, column]) * 5)
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(x[:rows], y[:rows], **fit_options)
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False), x[rows:]
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator, initial_types=types), x[rows:]
    return to_onnx(estimator, x[:1], options={"zipmap": False} if classes else None), x[rows:]


# Each has its library's default size of 100 rounds or trees.
ENSEMBLES: dict[str, Callable[..., Exported]] = {
    "random forest, 3 classes": lambda **size: exported(ensemble.RandomForestClassifier(random_state=0), 3, **size),
    "random forest, regression": lambda **size: exported(
        ensemble.RandomForestRegressor(max_features=0.3, random_state=0), 0, **size
    ),
    "gradient boosting, 2 classes": lambda **size: exported(
        ensemble.GradientBoostingClassifier(max_features=0.3, random_state=0), 2, **size
    ),
    "LightGBM, 2 classes": lambda **size: exported(lightgbm.LGBMClassifier(verbose=-1), 2, missing=0.05, **size),
    "LightGBM, 5 classes": lambda **size: exported(lightgbm.LGBMClassifier(verbose=-1), 5, **size),
    "LightGBM, categories": lambda **size: exported(
        lightgbm.LGBMRegressor(verbose=-1), 0, categorical_feature=[0, 3], **size
    ),
    "XGBoost, 2 classes": lambda **size: exported(xgboost.XGBClassifier(), 2, missing=0.05, **size),
    "XGBoost, 5 classes": lambda **size: exported(xgboost.XGBClassifier(), 5, **size),
    "XGBoost, regression": lambda **size: exported(xgboost.XGBRegressor(), 0, **size),
}
