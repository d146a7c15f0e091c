"""From files to stacks with geometry, unit and role, and to the regions drawn on them."""

REVISION = 3
"""Part of every run's key. Raise it with any change here that can move a measured value."""
