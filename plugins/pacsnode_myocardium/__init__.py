"""The left ventricle on short-axis cine: its function, its mass, and its wall by AHA segment."""

from pacsnode import cardiac, sdk
from pacsnode_myocardium.analysis import MYOCARDIUM


@sdk.hookimpl
def pacsnode_analyses() -> list[sdk.Analysis[cardiac.ContourParameters]]:
    """Offer the myocardium analysis."""
    return [MYOCARDIUM]
