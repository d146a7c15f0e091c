"""Whether a still image shows the heart in the phase of its contour.

Trigger times are often missing, and mean little when the heart rate changes. The images are
therefore asked: the edge of the blood moves by several millimetres from diastole to systole.
"""

import numpy as np
from scipy import ndimage

from pacsnode import sdk
from pacsnode.cardiac.rings import rings_of

_MOST_MM = 2.5
"""On two real cines, mid-diastole was up to 2.3 mm from end-diastole, and systole 3.5 and 11."""
_STEP_MM = 0.25
_WIDE = 0.7
"""Only slices with this share of the widest cavity count, since the apex is blurred."""
_INNER_WALL, _OUTER_WALL = 0.35, 0.75
"""Muscle is looked for at these shares of the wall's thickness. In systole the outer one lies
beside the heart, and with a contour from systole the inner one lies in the blood."""


def blood_edge_mm(image: sdk.Volume | sdk.Floats, wall: sdk.Mask, grid: sdk.Grid) -> float | None:
    """Give how far the blood reaches into a contoured wall, or None if the image shows no edge.

    It is negative if the image's cavity is narrower than the contour's. The blood may be bright
    or dark. It is a median round the wall, so a lesion or a papillary muscle does not move it.
    """
    rings = [ring for ring in rings_of(np.zeros_like(wall), wall, grid) if ring.has_cavity]
    if not rings:
        return None
    least_mm = _WIDE * max(ring.cavity_radius_mm for ring in rings)
    rings, rays = [ring for ring in rings if ring.cavity_radius_mm >= least_mm], []
    thickness_mm = np.median([ring.thickness_mm for ring in rings])
    depths_mm = np.arange(-least_mm, _OUTER_WALL * thickness_mm, _STEP_MM)
    for ring in rings:
        meets = ring.thickness_mm > 0
        points_mm = np.array([ring.points_mm(ring.inner_mm + depth)[meets] for depth in depths_mm])
        at = np.moveaxis(grid.to_index(points_mm)[..., 1:], -1, 0)
        rays.append(ndimage.map_coordinates(image[ring.slice], at, order=1, mode="nearest"))
    samples = np.hstack(rays)
    profile = np.median(samples, axis=1)
    in_blood = depths_mm < -least_mm / 2
    unlike_blood = profile - np.median(profile[in_blood])
    muscle = int(np.abs(depths_mm - _INNER_WALL * thickness_mm).argmin())
    if abs(unlike_blood[muscle]) < abs(unlike_blood[-1]) / 4:
        muscle = len(profile) - 1
    if abs(unlike_blood[muscle]) <= np.median(np.abs(samples - profile[:, None])):
        return None
    # The search runs from the wall inwards, since papillary muscles make edges inside the blood.
    is_blood = unlike_blood[:muscle] / unlike_blood[muscle] < 0.5
    return float(depths_mm[np.flatnonzero(is_blood)[-1]] + _STEP_MM / 2) if is_blood.any() else None


def phase_match(
    name: str, title: str, edge_mm: float | None, contoured_mm: float | None
) -> sdk.Findings:
    """Check that an image is in the phase of the image that the contour was drawn on.

    The two lengths are their `blood_edge_mm`, so trabeculae and the habits of a reader cancel out.
    """
    if edge_mm is None or contoured_mm is None:
        blank = "it" if edge_mm is None else "the contoured image"
        unknown = f"The cardiac phase of the {title} was not checked: {blank} shows no blood pool."
        return sdk.Findings(warnings=[unknown])
    wider_mm = edge_mm - contoured_mm
    fits = abs(wider_mm) <= _MOST_MM
    size, phase = ("larger", "diastole") if wider_mm > 0 else ("smaller", "systole")
    message = (
        f"The {title} is in the cardiac phase of the contour."
        if fits
        else f"The {title} seems to be in another cardiac phase than the contour, nearer to "
        f"{phase}: its cavity's radius is {abs(wider_mm):.1f} mm {size} (limit {_MOST_MM:g} mm). "
        "Its values then mix the wall with what lies beside it."
    )
    return sdk.Findings(checks=[sdk.Check(f"phase_{name}", fits, message)])
