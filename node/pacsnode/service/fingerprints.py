"""What must be the same on two machines for either to carry out a profile's runs."""

import hashlib
import json
from collections.abc import Mapping

from pacsnode import __version__
from pacsnode.config import Config
from pacsnode.imaging import REVISION
from pacsnode.imaging.vendors import site_files
from pacsnode.plugins.profiles import Profile

_OF_THE_MACHINE = {"time_limit_seconds", "memory_limit_mb"}


def fingerprints(config: Config, profiles: Mapping[str, Profile], volume: str) -> dict[str, str]:
    """A run's job fixes its inputs and parameters, but not its review, destinations or vendors."""
    node = config.node
    vendors = [each.read_bytes().hex() for each in site_files(node.vendor_profiles)]
    site = [volume, str(node.data_dir), node.institution, vendors]

    def digest(profile: Profile) -> str:
        versions = __version__, REVISION, profile.analysis and profile.analysis.version
        settings = profile.settings.model_dump(mode="json", exclude=_OF_THE_MACHINE)
        text = json.dumps([site, versions, settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    return {name: digest(profile) for name, profile in profiles.items()}
