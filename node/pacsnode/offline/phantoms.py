"""Having a plugin write its phantom."""

from functools import partial
from pathlib import Path

from pacsnode.child_process import isolated
from pacsnode.plugins.discovery import load_analysis
from pacsnode.plugins.profiles import Profile
from pacsnode.sdk.phantom import Phantom, Vendor

Row = dict[str, float | str]


def write_phantom(
    profile: Profile, seed: int, folder: Path, vendor: Vendor | None = None
) -> dict[str, Row]:
    """Write one study, and return its rows for the tables "clinical" and "outcomes"."""
    name = profile.offering("phantom").name
    return isolated(
        partial(_write, profile.settings.plugin, name, seed, vendor, folder), profile.limits
    )


def _write(
    plugin: str, name: str, seed: int, vendor: Vendor | None, folder: Path
) -> dict[str, Row]:
    fill, phantom = load_analysis(plugin, name).phantom, Phantom(name, seed, vendor)
    assert fill is not None
    fill(phantom)
    phantom.save(folder)
    key: Row = {"accession_number": phantom.instances[0].AccessionNumber}
    tables = {"clinical": phantom.clinical, "outcomes": phantom.outcomes}
    return {name: key | values for name, values in tables.items() if values}
