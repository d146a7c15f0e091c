"""AHA segments against anatomy."""

from dataclasses import replace

import numpy as np
import pytest

from pacsnode import cardiac, sdk
from pacsnode.cardiac import aha
from pacsnode.cardiac.phantom import Heart, Tissue
from pacsnode.sdk import drawing
from pacsnode_myocardium import wall
from tests.cardiac.references import true_ventricle

HEART = Heart.random(np.random.default_rng(3))
SHAPE = (12, 112, 112)


def numbers_of(ventricle):
    return aha.segments(ventricle.myocardium, ventricle.grid, ventricle.orientation.axes)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("rotation_deg", [0, 90, 215])
def test_walls_are_named_by_the_patients_anatomy_in_any_view(rotation_deg, flipped):
    grid = HEART.short_axis(SHAPE, rotation_deg=rotation_deg, flipped=flipped)
    ventricle = true_ventricle(HEART, grid)
    numbers, points = numbers_of(ventricle), grid.all_points_mm()
    middle = ventricle.myocardium & (numbers >= 7) & (numbers <= 12)

    def names_towards(direction):
        outward = points - points[middle].mean(axis=0)
        outward -= (outward @ grid.normal)[..., None] * grid.normal
        reach = outward @ direction
        return {aha.NAMES[n] for n in numbers[middle & (reach > reach[middle].max() - 0.5)]}

    to_right_ventricle = points[HEART.labels(grid) == Tissue.RV_BLOOD].mean(axis=0)
    to_right_ventricle -= points[middle].mean(axis=0)
    assert all("septal" in name for name in names_towards(to_right_ventricle / 30))
    assert all("lateral" in name for name in names_towards(np.array([0.7, 0.7, 0])))  # left, back
    assert all(name.startswith("mid anter") for name in names_towards(np.array([0, 0, 1])))
    assert all(name.startswith("mid infer") for name in names_towards(np.array([0, 0, -1])))
    assert points[numbers == 13].mean(axis=0)[0] > points[numbers == 1].mean(axis=0)[0]  # left


@pytest.mark.parametrize("seed", range(5))
def test_the_estimated_insertion_is_within_15_degrees(seed):
    heart = Heart.random(np.random.default_rng(seed))
    found = true_ventricle(heart, heart.short_axis(SHAPE, rotation_deg=70 * seed)).orientation
    assert found.insertion == "estimated"
    assert abs((heart.axes.angle_deg(found.axes.insertion_mm) + 180) % 360 - 180) < 15


def test_without_a_right_ventricle_the_insertion_is_marked_as_assumed():
    ventricle = true_ventricle(HEART, HEART.short_axis(SHAPE))
    bare = replace(ventricle, image=np.where(ventricle.cavity, 400, 80).astype(np.float32))
    assert bare.orientation.insertion == "assumed"


def test_an_insertion_point_in_the_middle_of_the_cavity_is_refused():
    ventricle = true_ventricle(HEART, HEART.short_axis(SHAPE))
    with pytest.raises(sdk.Refused, match="not at the wall"):
        _ = replace(ventricle, insertion_mm=HEART.axes.base_mm).orientation


def test_a_shifted_breath_hold_keeps_its_segments():
    ventricle = true_ventricle(HEART, HEART.short_axis(SHAPE))
    cavity, myocardium = ventricle.cavity.copy(), ventricle.myocardium.copy()
    for mask in (cavity, myocardium):
        mask[3] = np.roll(mask[3], 6, axis=1)
    point = ventricle.orientation.axes.insertion_mm
    moved = replace(ventricle, cavity=cavity, myocardium=myocardium, insertion_mm=point)
    assert (np.roll(numbers_of(moved)[3], -6, axis=1) == numbers_of(ventricle)[3]).mean() > 0.999


@pytest.mark.parametrize(
    ("level", "present", "absent"), [(0.17, range(1, 7), range(13, 18)), (0.5, range(7, 13), [17])]
)
def test_segments_that_the_slices_miss_are_absent(level, present, absent):
    ventricle = true_ventricle(HEART, HEART.short_axis((3, 112, 112), level=level))
    volumes = wall.volumes_ml(ventricle)
    assert set(present) <= set(volumes)
    assert not set(absent) & (set(volumes) | set(wall.thicknesses_mm(ventricle)))
    assert min(volumes.values()) > 0


def test_three_distant_slices_are_basal_mid_and_apical():
    numbers = numbers_of(true_ventricle(HEART, HEART.short_axis((3, 112, 112), (26, 1.5, 1.5))))
    rings = {tuple(np.unique(plane)[1:]) for plane in numbers}
    assert rings == {tuple(range(1, 7)), tuple(range(7, 13)), tuple(range(13, 17))}


def test_basal_thickness_is_the_phantoms_with_oblong_pixels():
    ventricle = true_ventricle(HEART, HEART.short_axis((12, 160, 90), (10, 1.0, 1.8)))
    thicknesses = wall.thicknesses_mm(ventricle)
    assert [thicknesses[n] for n in range(1, 7)] == pytest.approx([HEART.wall_mm] * 6, abs=0.5)


@pytest.mark.parametrize(
    ("number", "x", "y"), [(1, 0, 1), (9, -1, -1), (4, 0, -1), (16, 1, 0), (6, 1, 1), (17, 0, 0)]
)
def test_the_bullseye_has_anterior_up_and_the_septum_left(number, x, y):
    def paint(figure):
        cardiac.bullseye(figure.add_axes((0, 0, 1, 1)), {number: 1}, (0, 1), "autumn_r", text="")

    rows, columns = np.nonzero((drawing.render(paint, (200, 200)) == (255, 0, 0)).all(axis=-1))
    offset = np.array([columns.mean() - 100, 100 - rows.mean()])
    assert tuple(np.sign(offset) * (abs(offset) > 5)) == (x, y)


def test_a_polar_map_starts_at_the_insertion_and_runs_through_the_septum():
    sectors = np.zeros((4, 36))
    sectors[:, :12] = 1

    def paint(figure):
        cardiac.bullseye(figure.add_axes((0, 0, 1, 1)), {}, (0, 1), "autumn_r", sectors=sectors)

    rows, columns = np.nonzero((drawing.render(paint, (200, 200)) == (255, 0, 0)).all(axis=-1))
    assert columns.max() <= 100
    assert rows.mean() == pytest.approx(100, abs=2)
