"""Studies that arrive in pieces, change, or come back."""

import numpy as np
import pydicom
import pytest
import SimpleITK

from pacsnode import sdk
from tests.support.peers import storescp
from tests.support.studies import GRID, LESION_ML, ct_study, lesion, pet_study, value
from tests.support.tools import dcmtk, pacsnode


@pytest.fixture
def pacs(tmp_path, shared):
    """The folder in which DCMTK stores what the shared node sends."""
    with storescp(tmp_path / "pacs", shared.pacs_port) as folder:
        yield folder


def received(folder, modality):
    datasets = (pydicom.dcmread(path) for path in folder.iterdir())
    found = (each for each in datasets if each.Modality == modality)
    return sorted(found, key=lambda each: each.InstanceCreationDate + each.InstanceCreationTime)


def test_inputs_may_come_in_any_order_and_late(tmp_path, shared, pacs, seed):
    first, *slices, region = ct_study(seed).save(tmp_path / "study")
    shared.send(region)
    (waiting,) = shared.settle()
    assert (waiting["status"], waiting["reason"]["code"]) == ("waiting", "missing_input")

    through_lesion = slices.pop(2)
    shared.send(*slices)
    (run,) = shared.settle()
    assert (run["id"], run["status"]) == (waiting["id"], "waiting")
    assert run["reason"]["code"] == "region_not_covered"

    shared.send(through_lesion)
    (run,) = shared.settle()
    assert (run["id"], value(run, "volume")) == (waiting["id"], pytest.approx(LESION_ML))

    shared.send(first)
    assert shared.statuses() == ["superseded", "complete"]
    old, new = received(pacs, "SR")
    series = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID


def test_only_changed_content_makes_work_and_no_result_is_computed_twice(
    tmp_path, shared, pacs, seed
):
    folders = set(shared.folder.glob("data/runs/*/*"))
    original = ct_study(seed, hounsfield=50).save(tmp_path / "original")
    shared.send(*original)
    (run,) = shared.settle()

    dcmtk("dcmcjpls", original[3], tmp_path / "transcoded.dcm")
    shared.send(tmp_path / "transcoded.dcm", options=["-xt"])
    shared.send(*original, options=["-xi"])
    assert shared.statuses() == ["complete"]
    assert shared.json("why", run["study_uid"])["studies"][0]["other_versions"] == 0

    shared.send(*ct_study(seed, hounsfield=80).save(tmp_path / "changed"))
    assert [value(run, "mean") for run in shared.settle()] == [50, 80]
    assert "4 instances came again, changed" in shared.command("why", run["study_uid"]).stdout

    shared.send(*original)
    assert shared.statuses() == ["complete", "superseded"]
    assert len(set(shared.folder.glob("data/runs/*/*")) - folders) == 2
    assert len(received(pacs, "SR")) == 3


def test_two_patients_in_one_study_stop_it_until_it_is_corrected(tmp_path, shared, pacs, seed):
    phantom = ct_study(seed)
    right = phantom.save(tmp_path / "right")
    phantom.instances[0].PatientID = "SOMEONE-ELSE"
    shared.send(*phantom.save(tmp_path / "mixed"))
    (run,) = shared.settle()
    assert (run["status"], run["reason"]["code"]) == ("waiting", "mixed_patients")
    assert list(pacs.iterdir()) == []

    shared.send(right[0])
    assert shared.statuses() == ["complete"]

    stray = phantom.ct(np.zeros(GRID.shape), GRID).images[0]
    stray.PatientID = "SOMEONE-ELSE"
    stray.save_as(tmp_path / "stray.dcm", enforce_file_format=True)
    shared.send(tmp_path / "stray.dcm")
    assert stray.SeriesInstanceUID in shared.settle()[-1]["reason"]["message"]
    shared.command("choose", run["study_uid"], "--ignore", stray.SeriesInstanceUID)
    assert shared.statuses() == ["complete", "cancelled"]
    assert len(received(pacs, "SR")) == 1


def test_a_rejected_contour_stays_rejected_until_it_is_corrected(tmp_path, node):
    phantom = sdk.Phantom()
    series = phantom.ct(np.where(lesion(), 50, 0), GRID)
    phantom.regions(series, {"lesion": lesion()})
    first, *rest = phantom.save(tmp_path / "study")
    node.configure('[profiles.radiomics]\n[profiles.other]\nplugin = "radiomics"').start().send(
        *rest
    )
    node.command("reject", node.settle()[0]["id"], "--by", "Ada")
    assert node.statuses() == ["rejected", "held"]

    node.send(first)
    assert node.statuses() == ["rejected", "superseded", "held", "held"]

    smaller = lesion()
    smaller[2] = False
    phantom.regions(series, {"lesion": smaller})
    node.send(phantom.save(tmp_path / "study")[-1])
    run = node.settle()[-1]
    assert (run["status"], value(run, "volume")) == ("held", pytest.approx(0.75 * LESION_ML))
    assert run["reason"]["code"] == "replaces_held"


def test_a_returned_seg_is_a_region_only_if_a_person_changed_it(tmp_path, shared, pacs, seed):
    shared.send(*ct_study(seed).save(tmp_path / "study"))
    shared.settle()
    (seg,) = received(pacs, "SEG")

    seg.PatientName, seg.InstitutionName = "Coerced^By^PACS", "General Hospital"
    seg.save_as(tmp_path / "coerced.dcm")
    uid, seg.SOPInstanceUID = seg.SOPInstanceUID, "2.25.1234"
    seg.save_as(tmp_path / "renumbered.dcm", enforce_file_format=True)
    shared.send(tmp_path / "coerced.dcm", tmp_path / "renumbered.dcm", options=["-R"])
    assert shared.statuses() == ["complete"]

    frames = seg.pixel_array.copy()
    frames[0] = 0
    seg.SOPInstanceUID, seg.PixelData = uid, pydicom.pixels.pack_bits(frames)
    seg.save_as(tmp_path / "corrected.dcm", enforce_file_format=True)
    shared.send(tmp_path / "corrected.dcm", options=["-R"])
    _, run = shared.settle()
    volumes = [each["value"] for each in run["measurements"] if each["name"] == "volume"]
    assert volumes == pytest.approx([0.75 * LESION_ML])


def test_a_study_with_nothing_to_work_on_makes_no_run_and_says_so(tmp_path, shared, pacs, seed):
    phantom = ct_study(seed, with_region=False)
    shared.send(*phantom.save(tmp_path / "study"))
    assert shared.settle() == []
    answer = shared.command("why", phantom.instances[0].AccessionNumber).stdout
    assert "radiomics: no run. The study has no region" in answer


def test_an_imported_weight_releases_a_waiting_run(tmp_path, shared, pacs, seed):
    phantom = pet_study(seed)
    for each in phantom.instances:
        each.PatientWeight = None
    shared.send(*phantom.save(tmp_path / "study"))
    (run,) = shared.settle()
    assert (run["status"], run["reason"]["code"]) == ("waiting", "no_weight")

    table = tmp_path / "weights.csv"
    table.write_text(f"Accession number;Weight (kg)\n{run['accession_number']};87,5\nOTHER;60\n")
    assert "row 3" in shared.command("import", "--clinical", table).stderr
    (run,) = shared.settle()
    assert value(run, "mean") == pytest.approx(4 * 87.5 / 70, rel=1e-4)


def test_the_right_weight_replaces_one_that_held_a_run(tmp_path, shared, pacs, seed):
    phantom = pet_study(seed)
    for image in phantom.instances:
        image.PatientWeight = 7
    shared.send(*phantom.save(tmp_path / "study"))
    (run,) = shared.settle()
    assert (run["status"], run["reason"]["code"]) == ("held", "quality_check")

    table = tmp_path / "weights.csv"
    table.write_text(f"accession,weight_kg\n{run['accession_number']},70\n")
    shared.command("import", "--clinical", table)
    (run,) = (run for run in shared.settle() if run["is_current"])
    assert value(run, "mean") == pytest.approx(4, rel=1e-4)
    assert (run["status"], run["reason"]["code"]) == ("held", "replaces_held")


def test_a_mask_on_tied_series_waits_for_a_stored_choice(tmp_path, shared, pacs, seed):
    phantom = sdk.Phantom(seed=seed)
    for hounsfield in (10, 20):
        phantom.ct(np.full(GRID.shape, hounsfield), GRID)
    phantom.save(tmp_path / "study")
    SimpleITK.WriteImage(GRID.to_image(lesion()), tmp_path / "liver.nii.gz")
    shared.command("import", tmp_path / "study", tmp_path / "liver.nii.gz")
    (run,) = shared.settle()
    assert run["reason"]["code"] == "tied_series"

    shared.command("choose", run["accession_number"], "--use", "image=2")
    assert value(shared.settle()[-1], "mean", "liver") == 20
    shared.command("choose", run["accession_number"], "--forget", "--role", "2=none")
    assert value(shared.settle()[-1], "mean", "liver") == 10
    shared.command("export")  # a file's name may be a patient's
    exported = (shared.folder / "runs.csv").read_text()
    assert ("liver" in exported, "file region 1" in exported) == (False, True)


def test_new_parameters_leave_a_result_standing(tmp_path, node):
    phantom = ct_study()
    phantom.ct(np.zeros(GRID.shape), GRID)
    *first, unrelated = phantom.save(tmp_path / "study")
    node.start().send(*first)
    before = node.settle()
    node.stop()
    node.configure("[profiles.radiomics.parameters.ct]\nbin_width = 5").start().send(unrelated)
    assert node.settle() == before


def test_reindexing_finds_every_image_and_starts_nothing(tmp_path, node):
    phantom = ct_study(hounsfield=50)
    accession = phantom.instances[0].AccessionNumber
    node.command("import", *phantom.save(tmp_path / "old"))
    node.command("import", *ct_study(hounsfield=80).save(tmp_path / "new"))
    for path in node.folder.glob("data/index.sqlite*"):
        path.unlink()
    assert "Indexed 13 files" in node.command("reindex").stdout

    assert node.start().settle() == []
    (study,) = node.json("why", accession)["studies"]
    assert (study["instances"], study["other_versions"]) == (9, 4)
    node.command("choose", accession, "--forget")
    assert value(node.settle()[0], "mean") == 80
    assert "Another node" in pacsnode("reindex", cwd=node.folder, check=False).stderr
