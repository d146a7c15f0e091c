"""The shortcuts give what pyradiomics itself gives."""

import tracemalloc

import numpy as np
import pytest
from radiomics.featureextractor import RadiomicsFeatureExtractor
from scipy import ndimage

from pacsnode.imaging import features
from pacsnode.imaging.geometry import Grid

GRID = Grid.regular((9, 14, 16), (3, 1.1, 1.7))
Z, Y, X = np.indices(GRID.shape)
NOISE = np.random.default_rng(0).normal(size=GRID.shape)
MASKS = {
    "ring": (np.abs(np.hypot(Y - 7, X - 8 + Z / 3) - 4) < 1.5) & (Z > 1),
    "speckles": NOISE[::-1] > 0,  # has every case of marching cubes, and pyradiomics' leaks
    "one_slice": (Z == 4) & (X > Y),
    "three_voxels": (Z == 4) & (X + Y < 2),
    "everything": Z >= 0,
}
IMAGES = {
    "textured": 400 * ndimage.gaussian_filter(NOISE, 1) + 900 * (NOISE > 2.8) - 30,
    "flat": np.full(GRID.shape, 7),
}


def assert_as_pyradiomics(values, mask, settings, image_types):
    values = values.astype(np.float32)
    reference = RadiomicsFeatureExtractor(additionalInfo=False, **settings)
    reference.enableImageTypes(**image_types)
    with np.errstate(all="ignore"):
        expected = reference.execute(GRID.to_image(values), GRID.to_image(mask))

    found = features.extract(values, mask, GRID, settings=settings, image_types=image_types)

    expected = {name: float(np.real(value)) for name, value in expected.items()}
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("settings", [{"binWidth": 25}, {"binCount": 16}], ids=str)
def test_features_are_those_of_pyradiomics(image, mask, settings):
    assert_as_pyradiomics(IMAGES[image], MASKS[mask], settings, {"Original": {}})


def test_a_large_flat_face_needs_little_memory():
    grid = Grid.regular((2, 60, 80), (1, 1, 1))
    tracemalloc.start()
    try:
        found = features.extract(
            np.ones(grid.shape, np.float32), np.ones(grid.shape, bool), grid, ["shape"]
        )
        peak_mb = tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()

    assert found["original_shape_Maximum2DDiameterSlice"] == pytest.approx(np.hypot(59, 80))
    assert peak_mb < 20  # all pairs of one face's vertices would take 88


def test_features_of_resampled_and_filtered_images_are_those_of_pyradiomics():
    filters = {"Original": {}, "LoG": {"sigma": [2.0]}, "Wavelet": {"wavelet": "db4"}}
    settings = {"resampledPixelSpacing": [2, 2, 2]}

    assert_as_pyradiomics(IMAGES["textured"], MASKS["ring"], settings, filters)
