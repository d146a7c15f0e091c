"""The positions and labels in NIfTI and NRRD headers, as other programs write them."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pacsnode import sdk
from pacsnode.problems import Refused
from tests.imaging.reading import codes, only, read_paths
from tests.imaging.test_masks import GRID, MASK, image_of, study_of

TILTED = replace(GRID, origins_mm=GRID.origins_mm + np.outer(range(6), (0, 1.7, 0)))
UNEVEN = replace(GRID, origins_mm=GRID.origins_mm + np.outer([0, -1, -2, -3, -1.5, 0], (0, 0, 1)))


def affine_of(grid):
    """From (column, row, slice) to RAS."""
    first, second = grid.origins_mm[:2]
    steps = grid.across * grid.pixel_mm[1], grid.down * grid.pixel_mm[0], second - first
    return np.vstack([np.column_stack([*steps, first]) * [[-1], [-1], [1]], [0, 0, 0, 1]])


def nifti(array=MASK, grid=GRID):
    return nibabel.Nifti1Image(array.T, affine_of(grid))


def saved(image, folder):
    nibabel.save(image, folder / "a.nii.gz")
    return read_paths(regions=[folder / "a.nii.gz"])


@pytest.mark.parametrize("qform", [None, TILTED, GRID], ids=["none", "nearest", "upright"])
@pytest.mark.parametrize("sform_code", [1, 2])
def test_the_shear_of_a_tilted_ct_is_kept(tmp_path, qform, sform_code):
    image = nifti(grid=TILTED)
    image.set_sform(affine_of(TILTED), sform_code)
    if qform:
        image.set_qform(affine_of(qform), 1)
    np.testing.assert_array_equal(only(saved(image, tmp_path).regions).on(TILTED), MASK)


@pytest.mark.parametrize("axes", [[(2, 1), (0, -1), (1, 1)], [(1, -1), (2, 1), (0, -1)]])
def test_a_shear_is_kept_in_any_order_of_axes(tmp_path, axes):
    image = nifti(grid=TILTED).as_reoriented(np.array(axes))
    np.testing.assert_array_equal(only(saved(image, tmp_path).regions).on(TILTED), MASK)


def test_a_sheared_nrrd_lands_on_the_tilted_ct(tmp_path):
    region = only(study_of(TILTED.to_image(MASK), tmp_path / "a.nrrd").regions)
    np.testing.assert_array_equal(region.on(TILTED), MASK)


@pytest.mark.parametrize("grid", [GRID, TILTED])
@pytest.mark.parametrize("fault", ["shifted", "mirrored"])
def test_a_qform_that_contradicts_the_sform_is_refused(tmp_path, grid, fault):
    image, qform = nifti(grid=grid), affine_of(grid)
    qform[0] = qform[0] + [0, 0, 0, 10] if fault == "shifted" else qform[0] * [-1, 1, 1, 1]
    image.set_qform(qform, 1)
    image.set_sform(affine_of(grid), 2)
    assert "qform and its sform" in only(saved(image, tmp_path).skipped).reason.message


@pytest.mark.parametrize("images", [TILTED, UNEVEN])
def test_a_mask_whose_header_lost_the_tilt_or_the_gaps_is_refused(tmp_path, images):
    with pytest.raises(Refused, match="another tilt or spacing"):
        only(saved(nifti(), tmp_path).regions).on(images)


def test_a_mask_saved_with_the_identity_matrix_is_refused(tmp_path):
    region = only(saved(nibabel.Nifti1Image(MASK.T, np.eye(4)), tmp_path).regions)
    with pytest.raises(Refused, match="no real position"):
        region.on(GRID)


def test_metres_and_nifti_2_are_read(tmp_path):
    image = nibabel.Nifti2Image(MASK.T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine_of(GRID))
    image.header.set_xyzt_units("meter")
    np.testing.assert_array_equal(only(saved(image, tmp_path).regions).on(GRID), MASK)


@pytest.mark.parametrize("factor", [2, 4])
@pytest.mark.parametrize("spacing_mm", [(3, 1, 1), (3.27, 0.7, 0.7)])
def test_a_coarse_mask_whose_faces_tie_with_voxel_centres_keeps_its_volume(
    tmp_path, factor, spacing_mm
):
    centre_mm = (120.3, -211.7, -843.98)
    coarse = sdk.Grid.regular((7, 9, 9), tuple(factor * np.array(spacing_mm)), centre_mm)
    fine = sdk.Grid.regular((31, 41, 41), spacing_mm, centre_mm)
    array = np.zeros(coarse.shape, "u1")
    array[2:5, 2:7, 3:7] = 1
    assert only(saved(nifti(array, coarse), tmp_path).regions).on(fine).sum() == 60 * factor**3


@pytest.mark.parametrize("stored", ["i2", "u1", "f4"])
def test_labels_that_were_rounded_by_scaling_are_whole_numbers(tmp_path, stored):
    labels = MASK * 1.00002
    labels[5] = 2
    image = nifti(labels)
    image.set_data_dtype(stored)
    regions = saved(image, tmp_path).regions
    assert {region.label: region.on(GRID).sum() for region in regions} == {"a_1": 25, "a_2": 80}


def test_a_background_of_nan_is_outside(tmp_path):
    region = only(saved(nifti(np.where(MASK, 1, np.nan)), tmp_path).regions)
    np.testing.assert_array_equal(region.on(GRID), MASK)


def test_probabilities_in_whole_percent_are_not_labels(tmp_path):
    percent = gaussian_filter(100.0 * MASK, 0.8).round().astype("u1")
    assert codes(saved(nifti(percent), tmp_path)) == ["bad_region"]


def test_many_small_labels_are_labels(tmp_path):
    labels = np.kron(np.arange(60).reshape(3, 4, 5), np.ones((2, 2, 2))).astype("u1")
    assert len(saved(nifti(labels), tmp_path).regions) == 59


def test_a_mask_painted_on_every_other_slice_skips_slices(tmp_path):
    array = np.zeros_like(MASK)
    array[::2, 2:6, 2:8] = 1
    region = only(saved(nifti(array), tmp_path).regions)
    for grid in (GRID, sdk.Grid.regular((40, 40, 40), (2, 2, 2), down=(0, 0, -1))):
        assert region.skip_mm(grid) == pytest.approx(2 * GRID.spacing_mm[0])


def test_no_slicer_segment_or_label_is_dropped_silently(tmp_path):
    labels = MASK.copy()
    labels[0], labels[5] = 2, 9
    image = image_of(labels)
    for number, name in enumerate(["", "node"]):
        for key, text in {"Name": name, "Layer": 0, "LabelValue": number + 1}.items():
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    study = study_of(image, tmp_path / "a.seg.nrrd")
    assert [region.label for region in study.regions] == ["Segment 1", "node"]
    assert only(study.skipped).name == "label 9 in a.seg.nrrd"


def test_an_nrrd_in_no_anatomical_space_is_refused(tmp_path):
    path = only(study_of(image_of(), tmp_path / "a.nrrd").regions).source.path
    path.write_bytes(path.read_bytes().replace(b"left-posterior-superior", b"scanner-xyz"))
    assert "no position" in only(read_paths(regions=[path]).skipped).reason.message
