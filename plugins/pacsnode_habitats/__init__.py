"""Habitats: two-step clustering of cardiac PET/MR. After Ponsi et al., arXiv:2607.13936."""

from pacsnode import sdk
from pacsnode_habitats.analysis import HABITATS
from pacsnode_habitats.settings import Parameters


@sdk.hookimpl
def pacsnode_analyses() -> list[sdk.Analysis[Parameters]]:
    """Offer the habitats analysis."""
    return [HABITATS]
