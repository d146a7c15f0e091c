"""Volume, intensity statistics and radiomic features of supplied regions on PET, CT and MR."""

from pathlib import Path

from pacsnode import sdk
from pacsnode_radiomics.analysis import RADIOMICS, Parameters


@sdk.hookimpl
def pacsnode_analyses() -> list[sdk.Analysis[Parameters]]:
    """Offer the radiomics analysis."""
    return [RADIOMICS]


@sdk.hookimpl
def pacsnode_profiles() -> list[Path]:
    """Ship the profile that says which of a study's regions are measured."""
    return [Path(__file__).with_name("radiomics.toml")]
