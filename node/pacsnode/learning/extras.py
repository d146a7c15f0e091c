"""The libraries that only training needs."""

from importlib.util import find_spec

from pacsnode.sdk import Refused

__all__ = ["require_training"]

_EXTRAS = {
    "train": ("lightgbm", "onnxmltools", "skl2onnx", "statsmodels", "xgboost"),
    "cnn": ("jax", "onnx", "optax"),
}


def require_training(extra: str = "train") -> None:
    """Refuse if an extra is not installed. Nothing is imported, so the answer comes at once."""
    if missing := [name for name in _EXTRAS[extra] if find_spec(name) is None]:
        raise Refused(
            "extra_missing",
            f"Training needs libraries that are not installed: {', '.join(missing)}.",
            f"Install them with: pip install 'pacsnode[{extra}]'",
        )
