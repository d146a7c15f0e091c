"""Regions and landmarks from RTSTRUCT, SEG, NIfTI, NRRD and marks, placed on any grid."""

from pacsnode.imaging.regions.region import Landmark, Origin, Region, RegionFile, Source

__all__ = ["Landmark", "Origin", "Region", "RegionFile", "Source"]
