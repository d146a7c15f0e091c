"""The one place that loads ONNX models. Importing pacsnode has switched the telemetry off."""

from typing import Any

__all__ = ["load"]


def load(content: bytes) -> Any:
    """Give an onnxruntime session for the bytes of a model. It runs on one thread of the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the node spreads runs over cores, not one run
    options.log_severity_level = 4  # an error is raised, so it need not be printed too
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def errors() -> tuple[type[Exception], ...]:
    """Give the exceptions that onnxruntime raises, which have no base class of their own."""
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    classes = (member for member in vars(state).values() if isinstance(member, type))
    return tuple(member for member in classes if issubclass(member, Exception))
