"""How reports write estimates and p-values."""

import numpy as np

from pacsnode.sdk import Floats

__all__ = ["interval", "p_equals", "p_value", "with_interval"]


def interval(value: float, low: float, high: float) -> str:
    """Write an estimate with its 95% confidence interval."""
    return f"{value:.2f} (95% CI {low:.2f} to {high:.2f})"


def with_interval(value: float, resampled: Floats) -> str:
    """Write an estimate with the 95% interval of its bootstrap samples."""
    return interval(value, *np.percentile(resampled, (2.5, 97.5)))


def p_value(p: float) -> str:
    """Write a p-value for a table, as `0.032` or `< 0.001`."""
    return "not defined" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def p_equals(p: float) -> str:
    """Write what follows the letter p in a sentence, as `= 0.032` or `< 0.001`."""
    return p_value(p) if p < 0.001 else f"= {p_value(p)}"
