"""Each check fails on the fault that it is for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pacsnode import sdk
from pacsnode.cardiac import cleaning
from pacsnode.cardiac.phantom import Heart
from tests.cardiac.references import true_ventricle

HEART = Heart.random(np.random.default_rng(3))


@pytest.fixture
def ventricle():
    return true_ventricle(HEART, HEART.short_axis((12, 112, 112)))


def failed(ventricle):
    return {check.name for check in ventricle.findings().failed_checks}


def test_a_true_contour_passes(ventricle):
    assert failed(ventricle) == set()


def test_an_open_ring_is_doubted(ventricle):
    ventricle.myocardium[6, :56, :56] = False
    assert failed(ventricle) == {"closed_ring"}


def test_a_wall_of_one_pixel_is_doubted(ventricle):
    thin = ndimage.binary_dilation(ventricle.cavity, np.ones((1, 3, 3))) & ~ventricle.cavity
    assert "thickness" in failed(replace(ventricle, myocardium=thin))


def test_a_leak_into_a_neighbour_is_doubted(ventricle):
    ventricle.myocardium[6, 50:62, 76:108] = True
    assert failed(ventricle) == {"thickness"}


def test_an_implausible_mass_is_doubted(ventricle):
    giant = HEART.short_axis((12, 112, 112), (18, 2.2, 2.2))
    assert "mass" in failed(replace(ventricle, grid=giant))


def test_a_missing_slice_is_doubted(ventricle):
    ventricle.myocardium[6] = ventricle.cavity[6] = False
    assert failed(ventricle) == {"continuity"}


def test_a_ring_that_jumps_is_doubted(ventricle):
    for mask in (ventricle.myocardium, ventricle.cavity):
        mask[6] = np.roll(mask[6], 12, axis=0)
    assert failed(ventricle) == {"continuity"}


def test_a_ventricle_that_is_cut_short_is_doubted():
    assert failed(true_ventricle(HEART, HEART.short_axis((5, 112, 112), level=0.3))) == {"extent"}


def test_an_apex_on_the_wrong_side_is_doubted(ventricle):
    turned = replace(
        ventricle, cavity=ventricle.cavity[::-1], myocardium=ventricle.myocardium[::-1]
    )
    assert failed(turned) == {"extent", "cavity"}  # the solid cap is now at the base


def test_an_unsure_network_is_doubted(ventricle):
    assert failed(replace(ventricle, confidence=0.72)) == {"confidence"}


def test_a_persons_contour_is_checked_too(ventricle):
    ventricle.myocardium[6, :56, :56] = False
    (check,) = replace(ventricle, origin=sdk.Origin("manual")).findings().failed_checks
    assert "open over 90° on slice 7" in check.message


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(("end", "lost_mm"), [("base", 5), ("base", 15), ("apex", 18)])
def test_a_contour_that_runs_to_the_end_of_the_stack_is_doubted(end, lost_mm, flipped):
    first_mm = lost_mm if end == "base" else HEART.length_mm - lost_mm - 110
    level = (first_mm + 55) / HEART.length_mm
    grid = HEART.short_axis((12, 112, 112), level=level, flipped=flipped)
    (check,) = true_ventricle(HEART, grid).findings().failed_checks
    assert check.name == "extent"
    assert f"end of the stack at the {end}," in check.message


def test_an_assumed_insertion_is_doubted(ventricle):
    assert not ventricle.orientation.findings().failed_checks
    blank = replace(ventricle, image=np.ones_like(ventricle.image))
    assert [check.name for check in blank.orientation.findings().failed_checks] == ["insertion"]


def test_cleaning_leaves_out_other_organs_and_a_half_ring_above_the_base(ventricle):
    cavity, wall = ventricle.cavity.copy(), ventricle.myocardium.copy()
    above = np.flatnonzero(wall.any(axis=(1, 2)))[-1] + 1
    cavity[above], wall[above, :56] = cavity[above - 1], wall[above - 1, :56]
    wall[5, 2:14, 2:14], wall[5, 5:11, 5:11], cavity[5, 5:11, 5:11] = True, False, True
    _, kept = cleaning.one_ventricle(1.0 * cavity, 1.0 * wall, ventricle.grid, 6, (56, 56))
    assert (kept == ventricle.myocardium & ventricle.cavity.any(axis=(1, 2), keepdims=True)).all()


@pytest.mark.parametrize(
    ("area", "probability", "is_kept"),
    [(0.35, 1, False), (0.6, 0.7, False), (0.6, 0.9, True), (0.85, 0.7, True)],
)
def test_a_basal_ring_is_the_atrium_if_very_narrow_or_narrow_and_doubtful(
    ventricle, area, probability, is_kept
):
    cavity, wall = 1.0 * ventricle.cavity, 1.0 * ventricle.myocardium
    above = np.flatnonzero(cavity.any(axis=(1, 2)))[-1] + 1
    outer_px = np.sqrt(area * (cavity + wall).sum(axis=(1, 2)).max() / np.pi)
    radii = np.hypot(*(np.indices(cavity.shape[1:]) - 56))
    cavity[above] = radii < outer_px - 4
    wall[above] = probability * ((radii < outer_px) - cavity[above])
    _, kept = cleaning.one_ventricle(cavity, wall, ventricle.grid, 6, (56, 56))
    assert kept[above - 1].any()
    assert kept[above].any() == is_kept


def test_cleaning_keeps_a_doubtful_wall_only_where_the_apex_narrows(ventricle):
    cavity, wall = 1.0 * ventricle.cavity, 1.0 * ventricle.myocardium
    hollow = np.flatnonzero(cavity.any(axis=(1, 2)))
    wall[hollow[[0, -1]]] *= 0.55
    _, kept = cleaning.one_ventricle(cavity, wall, ventricle.grid, 6, (56, 56))
    assert np.flatnonzero(kept.any(axis=(1, 2))).tolist() == hollow[:-1].tolist()
