"""How reports write estimates and p-values."""

import numpy as np

from pacsnode.sdk import Floats


def interval(value: float, low: float, high: float) -> str:
    return f"{value:.2f} (95% CI {low:.2f} to {high:.2f})"


def with_interval(value: float, resampled: Floats) -> str:
    return interval(value, *np.percentile(resampled, (2.5, 97.5)))


def p_value(p: float) -> str:
    return "not defined" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def p_equals(p: float) -> str:
    return p_value(p) if p < 0.001 else f"= {p_value(p)}"
