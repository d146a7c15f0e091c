"""Myocarditis from the radiomics of cine, T2-weighted and LGE images.

Quant Imaging Med Surg, doi 10.21037/qims-2025-1-2809.
"""

from pacsnode import sdk
from pacsnode_myocarditis.analysis import MYOCARDITIS, Parameters


@sdk.hookimpl
def pacsnode_analyses() -> list[sdk.Analysis[Parameters]]:
    """Offer the myocarditis analysis."""
    return [MYOCARDITIS]
