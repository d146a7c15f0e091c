"""pacsnode: a plugin-based DICOM analysis node. Plugins start from `pacsnode.sdk`."""

__version__ = "0.2.0"

MANUFACTURER = "pacsnode"
"""The Manufacturer of every result object, by which the node knows its own."""
