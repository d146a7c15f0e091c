"""What only images can give: the sampled wall, maps on voxels, slices, curves and checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode.sdk import drawing
from pacsnode_mace.flow import quality
from pacsnode_mace.flow.perfusion import Perfusion
from pacsnode_mace.flow.surface import HALF_WALL_MM, Surface
from pacsnode_mace.flow.ventricle import SuppliedAnatomy
from pacsnode_mace.polar import RINGS
from pacsnode_mace.report import curves_page, slices_page
from pacsnode_mace.report.quantities import Quantity

_REACH_MM = 10
"""No voxel of the wall is further than this from the middle of its sector."""


def describe(
    case: sdk.Case,
    scans: Mapping[str, Perfusion],
    supplied: Mapping[str, SuppliedAnatomy],
    quantities: list[Quantity],
) -> sdk.Findings:
    """Give the segments, parametric maps, pages and checks of a pair of scans."""
    stress, rest = (
        WallVoxels.around(scans[state].surface, case.stacks[state].grid)
        for state in ("stress", "rest")
    )
    colours = {
        number: drawing.rgb(curves_page.TERRITORY_COLOURS[territory])
        for territory, numbers in aha.TERRITORIES.items()
        for number in numbers
    }
    origins = {
        state: case.derived_origin(*(wall.origin for wall in case.regions.get(f"{state}_wall", ())))
        for state in scans
    }
    segment = partial(sdk.Segment, origin=origins["stress"], pictured=False)
    segments = [
        *(
            segment(aha.region(number), stress.mask(number), colour=colours[number])
            for number in aha.NAMES
        ),
        segment("wall at rest", rest.mask(), on="rest", origin=origins["rest"]),
    ]
    sources = _sources(supplied)
    checks = [check for state, found in scans.items() for check in quality.checks(state, found)]
    return sdk.Findings(
        segments=segments,
        maps=[
            sdk.ParametricMap(
                quantity.name, stress.painted(quantity.sectors), quantity.unit, title=quantity.title
            )
            for quantity in quantities
        ],
        pages=[slices_page.page(scans, sources), curves_page.page(scans)],
        checks=[*checks, quality.same_axis(scans["stress"], scans["rest"])],
        summary=[f"{sources} This flow model has been checked on phantoms only."],
        automatic=[f"wall at {state}" for state in origins if case.is_automatic(origins[state])],
    )


def _sources(supplied: Mapping[str, SuppliedAnatomy]) -> str:
    stress, rest = _source(supplied["stress"]), _source(supplied["rest"])
    if stress == rest:
        return f"The contour of each scan {stress}."
    return f"The contour {stress} at stress, and {rest} at rest."


def _source(supplied: SuppliedAnatomy) -> str:
    marks = {"base": supplied.base_mm, "apex": supplied.apex_mm, "insertion": supplied.insertion_mm}
    given = ", ".join(name for name, point in marks.items() if point is not None)
    made = "is automatic" if supplied.wall is None else "follows a supplied outline"
    return f"{made} (supplied: {given})" if given else made


@dataclass(frozen=True, eq=False)
class WallVoxels:
    """The voxels within half a wall of the surface, where the late frames show the heart."""

    shape: tuple[int, int, int]
    indices: NDArray[np.intp]
    """The shape is (voxel, 3)."""
    sectors: NDArray[np.intp]
    """Each voxel has its sector, as an index into a flattened polar map."""
    segments: aha.Numbers

    @classmethod
    def around(cls, found: Surface, grid: sdk.Grid) -> Self:
        """Find the voxels of a grid that belong to a surface, and the sector of each."""
        centres_mm = found.points_mm[:RINGS].reshape(-1, 3)
        box = grid.box_around(centres_mm, int(_REACH_MM / min(grid.spacing_mm)))
        indices = np.mgrid[box].reshape(3, -1).T
        points_mm = grid.to_patient(indices)
        distances_mm, sectors = KDTree(centres_mm).query(points_mm, distance_upper_bound=_REACH_MM)
        near = np.isfinite(distances_mm) & (found.axes.level(points_mm) >= 0)
        indices, points_mm, sectors = indices[near], points_mm[near], sectors[near]
        normals = found.normals.reshape(-1, 3)[sectors]
        inside = np.abs(np.sum((points_mm - centres_mm[sectors]) * normals, 1)) <= HALF_WALL_MM
        segments = aha.segments_at(points_mm[inside], found.axes)
        return cls(grid.shape, indices[inside], sectors[inside], segments)

    def mask(self, segment: int | None = None) -> sdk.Mask:
        """Give the mask of one AHA segment, or of the whole wall."""
        mask = np.zeros(self.shape, bool)
        mask[*self.indices.T] = True if segment is None else self.segments == segment
        return mask

    def painted(self, polar_map: sdk.Floats) -> sdk.Volume:
        """Put a polar map on the wall's voxels, with NaN elsewhere."""
        volume = np.full(self.shape, np.nan, np.float32)
        volume[*self.indices.T] = polar_map.flat[self.sectors]
        return volume
