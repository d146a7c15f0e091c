"""Rb-82 flow polar maps, and the risk of major adverse cardiac events.

After Scientific Reports 2024, doi 10.1038/s41598-024-60095-6.
"""

from pacsnode import sdk
from pacsnode_mace.analysis import MACE, Parameters


@sdk.hookimpl
def pacsnode_analyses() -> list[sdk.Analysis[Parameters]]:
    """Offer the analysis of flow and cardiac risk."""
    return [MACE]
