"""What planning systems put into an RTSTRUCT. Expected masks come from the shapes' equations."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from pacsnode import sdk
from pacsnode.imaging.writing import item
from pacsnode.problems import Needs, Refused
from tests.imaging.reading import change, codes, only
from tests.imaging.test_regions import GRID, X, Y, Z, box, drawn, mask_of, square


def contours(datasets, roi=0):
    return datasets[-1].ROIContourSequence[roi].ContourSequence


def column(*heights_mm, half_mm=4):
    return [square(half_mm, z) for z in heights_mm]


def words(study):
    return {skipped.name.split(" in ")[0]: skipped.reason.code for skipped in study.skipped}


def test_interpolated_contours_are_part_of_the_region(read):
    datasets = drawn(column(-2, 0, 2), column(0))
    for contour in (contours(datasets)[1], contours(datasets, 1)[0]):
        contour.ContourGeometricType = "INTERPOLATED_PLANAR"
    masks = [region.on(GRID) for region in read(datasets).regions]
    np.testing.assert_array_equal(masks, [box(4, 2), box(4)])


@pytest.mark.parametrize("error_mm", [0, 0.01, -0.01])
@pytest.mark.parametrize("heights_mm", [(-1, 1), (-3, -1, 1), (-5, -3, -1, 1, 3, 5)])
def test_contours_halfway_between_slices_keep_their_volume(read, heights_mm, error_mm):
    heights_mm = [*heights_mm[:-1], heights_mm[-1] + error_mm / 2]
    mask = mask_of(read(drawn(column(*heights_mm))))
    assert mask.sum() == 64 * len(heights_mm)
    assert abs(Z[mask].mean() - np.mean(heights_mm)) < 1.01


def test_contours_of_a_series_twice_as_thick_keep_their_volume(read):
    coarse = sdk.Grid.regular((3, 20, 20), (4, 1, 1))
    assert mask_of(read(drawn(column(-4, 0, 4), on=coarse))).sum() == 64 * 6


def test_rounded_planes_leave_no_crack_for_a_slice_to_fall_into(read):
    mask = mask_of(read(drawn(column(-3, -1.05, 1.05, 3))))
    assert mask[(abs(Z) <= 2) & box(4, 2)].all()


def test_close_planes_do_not_cancel_when_others_are_far(read):
    np.testing.assert_array_equal(mask_of(read(drawn(column(-0.3, 0.3, 2, -2)))), box(4, 2))


def test_a_contour_repeated_from_another_point_does_not_cancel(read):
    np.testing.assert_array_equal(mask_of(read(drawn([square(4), square(4)[::-1]]))), box(4))


def test_contours_land_on_tilted_slices_of_two_thicknesses(read):
    heights_mm = np.array([-8, -6, -4, -2, 1, 5, 9])
    origins = np.stack([np.full(7, -9.5), -9.5 + heights_mm / 2, heights_mm], axis=-1)
    grid = replace(GRID, origins_mm=origins)
    region = only(read(drawn(column(-4, -2, 1, 5, half_mm=3.2))).regions)
    x, y, z = np.moveaxis(grid.all_points_mm(), -1, 0)
    expected = (abs(x) < 3.2) & (abs(y) < 3.2) & (z >= -4) & (z <= 5)
    np.testing.assert_array_equal(region.on(grid, partly=True), expected)


@pytest.mark.parametrize("kind", ["OPEN_PLANAR", "OPEN_NONPLANAR", "SPLINE", None])
def test_a_region_is_not_measured_without_one_of_its_contours(read, kind):
    datasets = drawn(column(-2, 0, 2))
    change(contours(datasets)[2:], ContourGeometricType=kind)
    with pytest.raises(Refused, match=kind or "none"):
        mask_of(read(datasets))


def test_an_open_contour_that_returns_to_its_start_is_closed(read):
    datasets = drawn([[*square(4), square(4)[0]]])
    change(contours(datasets), ContourGeometricType="OPEN_PLANAR")
    np.testing.assert_array_equal(mask_of(read(datasets)), box(4))


def test_all_that_gives_no_region_is_named(read):
    datasets = drawn([square(4), square(4, 2)[:2], []], [], [square(4)], [square(5)])
    change(contours(datasets, 2), ContourGeometricType="OPEN_PLANAR")
    del datasets[-1].StructureSetROISequence[3]
    study = read(datasets)
    np.testing.assert_array_equal(mask_of(study), box(4))
    assert words(study) == {
        "2 of the contours of ROI roi0": "too_few_points",
        "ROI roi1": "no_contours",
        "ROI roi2": "open_contours",
        "ROI 4": "undeclared_roi",
    }
    assert not any(skipped.is_region for skipped in study.skipped)  # so they stop no run


def test_a_file_of_open_lines_says_so(read):
    datasets = drawn([square(4)])
    change(contours(datasets), ContourGeometricType="OPEN_PLANAR")
    study = read(datasets)
    assert codes(study) == ["no_contours"]
    assert "roi0: Its contours are open" in only(study.skipped).reason.message


def test_every_point_of_a_point_contour_is_a_landmark(read):
    datasets = drawn([[(1, 2, 3), (4, 5, 6)]])
    change(contours(datasets), ContourGeometricType="POINT")
    assert [list(mark.point_mm) for mark in read(datasets).landmarks] == [[1, 2, 3], [4, 5, 6]]


def test_a_contour_that_was_cut_short_is_refused(read):
    datasets = drawn([square(4)])
    change(contours(datasets), NumberOfContourPoints=9)
    with pytest.raises(Refused, match="declares 9 points and has 4"):
        mask_of(read(datasets))


def test_a_contour_beyond_the_images_stops_the_region(read):
    with pytest.raises(Needs, match="cover"):
        mask_of(read(drawn([*column(4, 6, 8, half_mm=9), square(1, 10)])))


@pytest.mark.parametrize(
    ("heights_mm", "skip_mm"),
    [((-4, 0, 4), 4), ((-8, -2, 4, 6), 6), ((-4, -2, 2, 4), 4), ((-4, 0, 2, 4), 4), ((-8, 8), 0)],
)
def test_skipped_slices_are_found(read, heights_mm, skip_mm):
    assert only(read(drawn(column(*heights_mm))).regions).skip_mm(GRID) == skip_mm


def test_two_objects_that_taper_towards_each_other_are_one_region(read):
    polygons = [*column(-4, 4, half_mm=8), square(5, -2), square(2, 2)]
    assert mask_of(read(drawn(polygons))).sum() == 2 * 256 + 100 + 16
    assert not only(read(drawn(polygons)).regions).skip_mm(GRID)


def test_contours_that_cross_are_refused_unless_the_file_says_xor(read):
    datasets = drawn([square(4), np.add(square(4), (4, 0, 0))])
    with pytest.raises(Refused, match="cross"):
        mask_of(read(datasets))
    change(contours(datasets), ContourGeometricType="CLOSEDPLANAR_XOR")
    shifted = (abs(X - 4) < 4) & (abs(Y) < 4) & (Z == 0)
    np.testing.assert_array_equal(mask_of(read(datasets)), box(4) ^ shifted)


def test_the_outlines_of_two_phases_do_not_make_a_ring(read):
    datasets = drawn([square(6), square(3)])
    for contour, uid in zip(contours(datasets), ("1.2.3", "1.2.4"), strict=True):
        contour.ContourImageSequence = [item(ReferencedSOPInstanceUID=uid)]
    with pytest.raises(Refused, match="several phases"):
        mask_of(read(datasets))
    contours(datasets)[1].ContourImageSequence = deepcopy(
        contours(datasets)[0].ContourImageSequence
    )
    np.testing.assert_array_equal(mask_of(read(datasets)), box(6) & ~box(3))


def test_a_region_that_leaves_the_images_sideways_asks_for_no_slices(read):
    with pytest.raises(Needs, match="cover") as raised:
        mask_of(read(drawn([np.add(square(4), (9, 0, 0))])))
    assert "slices" not in str(raised.value)
