"""pyradiomics' extractor with its slowest steps done another way, for the same values.

It overrides methods that are not public, which is why that version is pinned.
"""
# ruff: noqa: N802, N815 - the names are pyradiomics'

from typing import Any

import numpy as np
import SimpleITK
import skimage
from radiomics import cShape, getFeatureClasses, imageoperations
from radiomics.featureextractor import RadiomicsFeatureExtractor
from radiomics.firstorder import RadiomicsFirstOrder
from radiomics.glcm import RadiomicsGLCM
from radiomics.shape import RadiomicsShape
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from pacsnode.imaging.geometry import Floats, Mask


class Extractor(RadiomicsFeatureExtractor):  # type: ignore[misc]
    """This extractor gives all features of each family that is enabled."""

    def computeShape(self, image: Any, mask: Any, box: Any, **settings: Any) -> dict[str, Any]:
        """Compute the shape features, if they are enabled."""
        if "shape" not in self.enabledFeatures:
            return {}
        shape = _Shape(*imageoperations.cropToTumorMask(image, mask, box), **settings)
        return {f"original_shape_{name}": value for name, value in shape.execute().items()}

    def computeFeatures(self, image: Any, mask: Any, kind: str, **settings: Any) -> dict[str, Any]:
        """Compute the other families on one original or filtered image."""
        found, binned = dict[str, Any](), dict[str, Any]()
        for family in (name for name in self.enabledFeatures if name != "shape"):
            values = _FAMILIES[family](image, mask, binned=binned, **settings).execute()
            found |= {f"{kind}_{family}_{name}": value for name, value in values.items()}
        return found


class _BinnedOnce:
    """The families of one image share its grey levels, through the setting `binned`."""

    settings: dict[str, Any]
    coefficients: dict[str, Any]
    maskArray: Mask

    def _applyBinning(self, matrix: Any) -> Any:
        binned = self.settings["binned"]
        if not binned:
            inside = matrix[self.maskArray]
            extremes = np.array([inside.min(), inside.max()])  # else it loops over all in Python
            levels = np.digitize(inside, imageoperations.getBinEdges(extremes, **self.settings))
            binned.update(image=np.zeros(matrix.shape, np.intc), levels=np.unique(levels))
            binned["image"][self.maskArray] = levels
        self.coefficients.update(grayLevels=binned["levels"], Ng=int(binned["levels"][-1]))
        return binned["image"]


class _FirstOrder(_BinnedOnce, RadiomicsFirstOrder):  # type: ignore[misc]
    @staticmethod
    def _moment(values: Floats, moment: int) -> Any:
        """Compute a central moment by products, since numpy's power is slow below zero."""
        centred = values - np.nanmean(values, 1, keepdims=True)
        return np.nanmean(np.prod([centred] * moment, axis=0), 1)


class _Cooccurrence(_BinnedOnce, RadiomicsGLCM):  # type: ignore[misc]
    def getMCCFeatureValue(self) -> Any:
        """Haralick's Q is similar to the square of a symmetric matrix, which is quick to solve."""
        if self.P_glcm.shape[1] < 2:
            return 1
        chance = self.coefficients["px"] * self.coefficients["py"] + self.coefficients["eps"]
        by_direction = (self.P_glcm / np.sqrt(chance))[0].T
        return np.sort(np.abs(np.linalg.eigvalsh(by_direction)))[:, -2].mean()


class _Shape(RadiomicsShape):  # type: ignore[misc]
    """pyradiomics compares every pair of the mesh's vertices whenever it measures the mesh."""

    def _initSegmentBasedCalculation(self) -> None:
        self.pixelSpacing = spacing_mm = np.array(self.inputImage.GetSpacing()[::-1])
        mask = np.pad(SimpleITK.GetArrayFromImage(self.inputMask) == self.label, 1)
        self.labelledVoxelCoordinates = np.nonzero(mask)
        self.SurfaceArea, self.Volume = _area_and_volume(mask, spacing_mm)
        steps_mm = np.diag(spacing_mm)
        if "shear" in self.settings:  # a shear keeps volumes, and changes areas and lengths
            steps_mm[0, 1:] = spacing_mm[0] * np.array(self.settings["shear"])
            self.SurfaceArea *= _stretch_of_surface(mask, steps_mm)
        self.diameters = _diameters_mm(mask, steps_mm)
        covariance = np.cov((np.argwhere(mask) @ steps_mm).T, bias=True)
        self.eigenValues = np.linalg.eigvalsh(covariance).clip(0)


def _area_and_volume(mask: Mask, spacing_mm: Floats) -> Floats:
    """Measure pyradiomics' own mesh, as a sum over the layers between two slices."""

    def mesh(*slices: int) -> Floats:
        return np.array(cShape.calculate_coefficients(mask[list(slices)], spacing_mm)[:2])

    total = np.zeros(2)
    for z in range(len(mask) - 1):
        # The volume is that of cones from the origin, so it is linear in a layer's height.
        layer, one_higher = mesh(z, z + 1), mesh(z, z, z + 1) - mesh(z, z)
        total += layer[0], layer[1] + z * (one_higher[1] - layer[1])
    return total


def _stretch_of_surface(mask: Mask, steps_mm: Floats) -> float:
    """Give the factor by which a shear changes the mesh's area. pyradiomics hides its mesh."""
    vertices, faces, *_ = skimage.measure.marching_cubes(mask, 0.5, method="lorensen")
    sheared, upright = (
        skimage.measure.mesh_surface_area(vertices @ steps, faces)
        for steps in (steps_mm, np.diag(np.diag(steps_mm)))
    )
    return float(sheared / upright)


def _diameters_mm(mask: Mask, steps_mm: Floats) -> list[float]:
    """Return the greatest diameter within a slice, a row and a column, and the greatest of all."""
    vertices = np.concatenate(
        [np.argwhere(np.diff(mask, axis=axis)) + half for axis, half in enumerate(np.eye(3) / 2)]
    )
    diameters = []
    for axis in range(3):
        # Only the two ends of each line in a plane count, which keeps the pairs few.
        ordered = vertices[np.lexsort(np.roll(vertices, 2 - axis, axis=1).T)]
        breaks = np.diff(ordered[:, [axis, axis - 1]], axis=0).any(axis=1)
        ends = ordered[np.r_[True, breaks] | np.r_[breaks, True]]
        ends_mm = ends @ steps_mm
        planes = np.split(ends_mm, np.flatnonzero(np.diff(ends[:, axis])) + 1)
        diameters.append(max(pdist(plane).max(initial=0) for plane in planes))
    return [*diameters, pdist(ends_mm[ConvexHull(ends_mm).vertices]).max()]


_FAMILIES: dict[str, Any] = {"firstorder": _FirstOrder, "glcm": _Cooccurrence} | {
    name: type(name, (_BinnedOnce, getFeatureClasses()[name]), {})
    for name in ("glrlm", "glszm", "gldm", "ngtdm")
}
