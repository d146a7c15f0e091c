"""Every hook that a plugin can implement."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pluggy

from pacsnode.sdk.analysis import Analysis

PROJECT = "pacsnode"
ENTRY_POINT_GROUP = "pacsnode.plugins"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def pacsnode_analyses() -> Iterable[Analysis[Any]]:  # type: ignore[empty-body]
    """Give the analyses that the plugin offers."""


@hookspec
def pacsnode_profiles() -> Iterable[Path]:  # type: ignore[empty-body]
    """Profiles that the plugin ships, as TOML files. A file's stem is the profile's name.

    An analysis that no profile names gets a plain one under its own name.
    """
