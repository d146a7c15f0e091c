"""SEG objects that dcmqi and highdicom wrote."""

import highdicom
import numpy as np
import pytest
import SimpleITK

from tests.imaging.reading import only, read_paths
from tests.support.checkers import from_image


@pytest.mark.parametrize(
    ("seg", "label", "nrrd", "value"),
    [
        ("liver.dcm", "Liver", "liver_seg.nrrd", 1),
        ("partial_overlaps.dcm", "GREEN", "partial_overlaps-1.nrrd", 1),
        ("partial_overlaps.dcm", "ORANGE", "partial_overlaps-2.nrrd", 2),
        ("partial_overlaps.dcm", "PURPLE", "partial_overlaps-3.nrrd", 3),
        ("partial_overlaps.dcm", "LIGHT_BLUE", "partial_overlaps-1.nrrd", 4),
        ("partial_overlaps.dcm", "DARK_BLUE", "partial_overlaps-1.nrrd", 5),
        ("sparse-labelmap-noppv.dcm", "Liver", "sparse_labelmap_noppv_seg.nrrd", 1),
        ("sparse-labelmap-ppv5.dcm", "Liver", "sparse_labelmap_ppv5_seg.nrrd", 1),
        ("23x38x3/seg/label.seg", "Liver", "23x38x3/nrrd/label.nrrd", 1),
    ],
)
def test_a_segment_matches_its_nrrd(data, seg, label, nrrd, value):
    folder = data / "segmentations" / "dcmqi"
    grid, expected = from_image(SimpleITK.ReadImage(folder / nrrd))
    region = only(each for each in read_paths(folder / seg).regions if each.label == label)
    np.testing.assert_array_equal(region.on(grid), expected == value)


def test_seg_and_nrrd_give_one_mask_on_the_source_images(data):
    folder = data / "segmentations" / "dcmqi"
    study = read_paths(
        folder / "ct-3slice", folder / "liver.dcm", regions=[folder / "liver_seg.nrrd"]
    )
    first, second = (region.on(only(study.stacks).grid) for region in study.regions)
    assert first.sum() == 107_098
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "name", ["binary", "binary_overlap", "binary_fractional", "true_fractional"]
)
def test_segments_on_uneven_slices_match_what_highdicom_reads(data, name):
    folder = data / "segmentations" / "highdicom"
    path = folder / f"seg_image_ct_{name}.dcm"
    study, seg = read_paths(folder / "source", path), highdicom.seg.segread(path)
    stack = only(study.stacks)
    expected = seg.get_pixels_by_source_instance(
        [frame.instance.uid for frame in stack.frames[0]],
        ignore_spatial_locations=True,
        assert_missing_frames_are_empty=True,
    )
    masks = np.stack([region.on(stack.grid) for region in study.regions], axis=-1)
    assert masks.any()
    np.testing.assert_array_equal(masks, expected >= 0.5)


def test_a_seg_of_one_frame_is_read(data):
    folder = data / "segmentations" / "highdicom"
    path = folder / "seg_image_ct_binary_single_frame.dcm"
    study = read_paths(folder / "ct_image.dcm", path)
    mask = only(study.regions).on(only(study.stacks).grid)
    np.testing.assert_array_equal(mask[0], highdicom.seg.segread(path).pixel_array)
