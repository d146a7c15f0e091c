"""Fitted classifiers as ONNX: written with the `train` extra, run with onnxruntime alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pacsnode.problems import Failed
from pacsnode.sdk import Floats, onnx_models

__all__ = ["Graph", "export", "predictor", "runner"]

Graph = NDArray[np.uint8]

_TOLERANCE = 1e-4
_OPSET = 15


def export(classifier: Any, rows: Floats) -> Graph:
    """Convert a binary classifier of scikit-learn, XGBoost or LightGBM, and check it on `rows`."""
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    single = rows.astype(np.float32)
    inputs = [("rows", FloatTensorType([None, rows.shape[1]]))]
    match type(classifier).__module__.partition(".")[0]:
        case "xgboost":
            model = onnxmltools.convert_xgboost(classifier, None, inputs, target_opset=_OPSET)
        case "lightgbm":
            model = onnxmltools.convert_lightgbm(
                classifier, None, inputs, target_opset=_OPSET, zipmap=False
            )
        case _:
            model = skl2onnx.to_onnx(
                classifier, single[:1], options={"zipmap": False}, target_opset=_OPSET
            )
    model.graph.name = "classifier"  # in place of a random one
    graph = np.frombuffer(model.SerializeToString(), np.uint8)
    error = np.abs(predictor(graph)(rows) - classifier.predict_proba(single)[:, 1]).max()
    if not error <= _TOLERANCE:
        raise Failed(
            "export_differs",
            f"As ONNX, {type(classifier).__name__} is off by a probability of up to {error:.2g}.",
            "Train with another classifier.",
        )
    return graph


def runner(graph: Graph, output: int = 0) -> Callable[[Floats], Floats]:
    """Give a function from a graph's one input to one of its outputs."""
    session = onnx_models.load(graph.tobytes())
    source, wanted = session.get_inputs()[0].name, session.get_outputs()[output].name

    def run(values: Floats) -> Floats:
        return np.asarray(session.run([wanted], {source: values.astype(np.float32)})[0], float)

    return run


def predictor(graph: Graph) -> Callable[[Floats], Floats]:
    """Give a function from rows to the probability of the positive class."""
    probabilities = runner(graph, output=1)
    return lambda rows: probabilities(rows)[:, 1].clip(0, 1)
