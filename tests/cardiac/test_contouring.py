"""The shipped network, against contours that people drew."""

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from pacsnode import cardiac, sdk, testing
from pacsnode.cardiac import aha, contouring, phantom
from pacsnode.cardiac.network import SHIPPED, Network
from pacsnode_myocardium.analysis import MYOCARDIUM
from tests.cardiac.references import Study, cine_in, dice, ge_contours, sunnybrook_patient
from tests.support.checkers import from_image
from training import sunnybrook


@pytest.fixture(scope="module")
def network():
    return Network()


def test_the_shipped_network_is_under_5_mb():
    assert SHIPPED.stat().st_size < 5e6


def test_the_held_out_patients_are_not_trained_or_tuned_on(data):
    used = {each.name for each in sunnybrook.training_patients(data / "myocardium-labels")}
    assert len(sunnybrook.HELD_OUT) == 7
    assert not {*used, *sunnybrook.VALIDATION} & set(sunnybrook.HELD_OUT)


@pytest.fixture(scope="module")
def held_out(data, network):
    """The Dice of wall and cavity, by patient."""
    patients = [sunnybrook_patient(data, name) for name in sunnybrook.HELD_OUT]
    pairs = [(each, each.contour(network)) for each in patients]
    return np.array([(dice(f.myocardium, p.wall), dice(f.cavity, p.cavity)) for p, f in pairs]).T


@pytest.mark.xfail(strict=True, reason="the shipped network reaches 0.800, and 0.762 at worst")
def test_held_out_walls_reach_a_mean_dice_of_085_and_none_is_below_078(held_out):
    assert held_out[0].mean() >= 0.85
    assert held_out[0].min() >= 0.78


def test_held_out_dice_is_no_worse_than_the_manual_says(held_out):
    walls, cavities = held_out
    assert walls.mean() >= 0.795
    assert walls.min() >= 0.755
    assert cavities.mean() >= 0.94


@pytest.mark.parametrize("pixel_mm", [(0.9, 0.9), (2.1, 1.6)])
def test_other_resolutions_give_the_same_wall(data, network, pixel_mm):
    patient = sunnybrook_patient(data, "SC-N-09")
    zoom = 1, *np.divide(sunnybrook.PIXEL_MM, pixel_mm)
    image = 17 * ndimage.zoom(patient.image, zoom, order=1)
    grid = sdk.Grid.regular(image.shape, (9, *pixel_mm))
    found_ml = grid.volume_ml(contouring.contour(network, image, grid).myocardium)
    usual_ml = patient.grid.volume_ml(patient.contour(network).myocardium)
    assert found_ml == pytest.approx(usual_ml, rel=0.08)


@pytest.fixture(scope="module")
def ge(data, tmp_path_factory):
    """The result for cine-ge, its segments by label, and the cavity and wall as drawn."""
    (result,) = testing.analyze(MYOCARDIUM, data / "cine-ge/dicom", tmp_path_factory.mktemp("ge"))
    found = {each.label: each for each in result.findings.segments}
    return result, found, *ge_contours(data, result.case.primary)


def test_ge_cine_from_dicom_has_the_drawn_phase_slices_cavity_and_mass(ge):
    result, found, cavity, wall = ge
    assert found["myocardium"].time in (17, 18, 19, 0)  # drawn on 18 of 20
    assert (found["myocardium"].mask.any(axis=(1, 2)) == wall.any(axis=(1, 2))).all()
    assert dice(found["cavity"].mask, cavity) >= 0.9
    drawn_g = 1.05 * wall.sum() * 1.367188**2 * 10 / 1000
    assert result.value("mass", "myocardium") == pytest.approx(drawn_g, rel=0.1)
    assert result.findings.automatic == ["myocardium"]
    assert result.hold.code == "automatic_contour"


def test_ge_cine_without_its_two_basal_slices_of_ventricle_fails_extent(ge, tmp_path):
    result, _, _, wall = ge
    kept = np.flatnonzero(wall.any(axis=(1, 2)))[-2]  # the slices run from apex to base
    files = [frame.instance.path for row in result.case.primary.frames for frame in row[:kept]]
    (cut,) = testing.analyze(MYOCARDIUM, files, tmp_path)
    (check,) = cut.findings.failed_checks
    assert "end of the stack at the base" in check.message


@pytest.mark.xfail(strict=True, reason="the shipped network reaches 0.764")
def test_ge_cine_from_dicom_reaches_a_wall_dice_of_078(ge):
    _, found, _, wall = ge
    assert dice(found["myocardium"].mask, wall) >= 0.78


def test_siemens_cine_gives_a_plausible_ventricle_with_the_septum_on_the_right(data, tmp_path):
    case = sdk.Case({"cine": cine_in(data / "cine-siemens", tmp_path)})
    ventricle = cardiac.left_ventricle(case, cardiac.ContourParameters())
    assert not ventricle.findings().failed_checks
    assert ventricle.orientation.insertion == "estimated"
    numbers = aha.segments(ventricle.myocardium, ventricle.grid, ventricle.orientation.axes)
    septum, lateral = (
        ventricle.grid.to_patient(np.argwhere(np.isin(numbers, each))).mean(axis=0)
        for each in ((8, 9), (11, 12))
    )
    assert (septum < lateral)[:2].all()  # to the right, and in front


def test_the_phantom_is_contoured_and_its_segments_add_up(tmp_path):
    study = Study(seed=1, rotation_deg=130, flipped=True)
    (result,) = testing.analyze(MYOCARDIUM, study.phantom, tmp_path)
    values = result.findings.by_region
    assert not result.findings.failed_checks
    assert dice(result.findings.segments[1].mask, study.wall) > 0.8
    assert values["myocardium"]["mass"] == pytest.approx(1.05 * values["myocardium"]["volume"])
    parts = [each["mass"] for region, each in values.items() if region.startswith("aha_")]
    assert sum(parts) == pytest.approx(values["myocardium"]["mass"])


def test_end_diastole_is_found_wherever_it_lies_in_the_series(tmp_path):
    study = sdk.Phantom(vendor="ge")
    heart = phantom.Heart.random(study.rng)
    grid = heart.short_axis((10, 112, 112))
    study.mr(phantom.cine(heart, grid, study.rng, 5)[[2, 1, 0, 1, 2]], grid, sdk.Role.CINE)
    study.save(tmp_path / "study")
    case = sdk.Case({"cine": cine_in(tmp_path / "study", tmp_path)})
    assert cardiac.left_ventricle(case, cardiac.ContourParameters()).phase == 2


@pytest.mark.parametrize("kind", ["blank", "noise", "torso"])
def test_an_image_with_no_heart_gives_no_contour(network, kind):
    rng = np.random.default_rng(0)
    heart = phantom.Heart.random(rng)
    grid = heart.short_axis((6, 160, 160))
    labels = heart.labels(grid)
    labels[labels >= phantom.Tissue.MYOCARDIUM] = phantom.Tissue.LUNG
    image = phantom.signal(labels, phantom.CINE_SIGNAL if kind == "torso" else {})
    image += rng.rayleigh(0 if kind == "blank" else 9, grid.shape)
    with pytest.raises(sdk.Needs, match="No left ventricle"):
        contouring.contour(network, image.astype(np.float32), grid)


def test_an_mr_of_the_thigh_gives_no_contour(data, network):
    for name in ("STS_001", "STS_002"):
        path = data / "sarcoma/nifti" / name / "MR_T1_image.nii.gz"
        grid, image = from_image(SimpleITK.ReadImage(path))
        with pytest.raises(sdk.Needs, match="No left ventricle"):
            contouring.contour(network, image.astype(np.float32), grid)
