"""Damaged copies of our own files give a result or a refusal, and never a traceback.

A changed byte can make another valid file, so only a file cut short is also held to its values.
"""

import io
import os
from contextlib import suppress
from importlib.resources import files

import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st

from pacsnode import sdk
from pacsnode.config import load_config
from pacsnode.imaging.regions import RegionFile
from pacsnode.imaging.sources import File
from pacsnode.imaging.study import read_region_file
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.learning import modelfile
from pacsnode.learning.clinical import read_clinical
from pacsnode.learning.matrices import read_matrix
from pacsnode.pipeline.analysis.cases import open_case
from pacsnode.pipeline.matching.overview import overview
from pacsnode.pipeline.offline import analysing
from pacsnode.pipeline.plugins import Declaration
from pacsnode.pipeline.profiles import Profile, ProfileSettings
from pacsnode.problems import Problem
from tests.support.studies import GRID, lesion, pet_study

EXAMPLES = int(os.environ.get("PACSNODE_EXAMPLES", 60))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=EXAMPLES)

PLACES = st.integers(0, 2**16)
PIECES = st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"\0" * 4, b"-1", b"nan", b"9e99"])
EDITS = st.lists(st.tuples(PLACES, PIECES, st.booleans()), min_size=1, max_size=3)
INPUTS = {
    "pet": sdk.StackInput(roles=["static_pet"], suv=True),
    "regions": sdk.RegionInput(on="pet"),
}
PROFILE = Profile(
    "test", ProfileSettings(plugin="test"), Declaration("test", "1", "", INPUTS), INPUTS
)


def mutated(content, edits):
    """Each edit overwrites, or else inserts."""
    data = bytearray(content)
    for place, piece, overwrites in edits:
        at = place * 7919 % len(data)
        data[at : at + len(piece) * overwrites] = piece
    return bytes(data)


def lesion_means(paths):
    """Through reading, matching and the pixels, as a run goes."""
    folder, vendors = (
        analysing.read_folder(File(each, each.name) for each in paths),
        VendorProfiles(),
    )
    means = []
    for each in analysing.match_folder(folder, {"test": PROFILE}, analysing.Extras(), vendors):
        overview(each.study, each.matches, each.supplied)
        for job in filter(None, (plan.job for plan in each.matches["test"].plans)):
            with suppress(Problem):
                case = open_case(job, analysing.ROOT, vendors)
                inside = case.primary.read()[case.regions["regions"][0].on(case.primary.grid)]
                means += [inside.mean()] * bool(inside.size)
    return means


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    paths = pet_study().save(tmp_path_factory.mktemp("study"))
    assert lesion_means(paths) == [pytest.approx(4, rel=1e-3)]
    return paths


@pytest.mark.parametrize("index", [3, -1], ids=["image", "RTSTRUCT"])
@seeded
@given(edits=EDITS, length=PLACES)
def test_dicom(study, index, edits, length):
    whole, copy = study[index].read_bytes(), study[index].with_name("copy")
    paths = [copy if each is study[index] else each for each in study]
    copy.write_bytes(mutated(whole, edits))
    assert len(lesion_means(paths)) <= 1
    copy.write_bytes(whole[: length % len(whole)])
    assert lesion_means(paths) in ([], [pytest.approx(4, rel=1e-3)])


def write_mask(path):
    SimpleITK.WriteImage(GRID.to_image(lesion().astype(np.uint8)), path)


def read_mask(path):
    return [each.on(GRID).sum() for each in read_region_file(RegionFile(path, path.name))]


def write_model(path):
    empty = {"used": [], "population": "", "validation": {}, "sections": []}
    trained = sdk.Trained(values={"a": 1}, arrays={"b": np.arange(9.0)}, **empty)
    modelfile.write_model(path, modelfile.card_for(trained, "test", "1", {}, {}), trained)


def read_model(path):
    model = modelfile.read_model(path)
    return model.values, model.arrays["b"].tolist() if "b" in model.arrays else None


def write_workbook(path):
    import pandas

    pandas.read_csv(io.StringIO(TABLE)).to_excel(path, index=False)


def matrix(path):
    return read_matrix(path, sdk.MatrixInput(shapes=[(3, 4)], minimum=0, maximum=20))


TABLE = (
    "accession_number,study_date,weight_kg,smoker\nA1,2024-03-01,70.5,yes\nA2,2024-03-02,81,no\n"
)
FLOWS = np.random.default_rng(0).uniform(1, 3, (3, 4))
EXAMPLE = (files("pacsnode_profiles") / "pacsnode.example.toml").read_text()
SETTINGS = "".join(line for line in EXAMPLE.splitlines(True) if not line.startswith("#"))
KINDS = {
    "mask.nii": (write_mask, read_mask),
    "mask.nii.gz": (write_mask, read_mask),
    "mask.nrrd": (write_mask, read_mask),
    "model.zip": (write_model, read_model),
    "table.xlsx": (write_workbook, read_clinical),
    "matrix.npy": (lambda path: np.save(path, FLOWS), matrix),
    "matrix.csv": (lambda path: np.savetxt(path, FLOWS, "%.3f", ","), matrix),
    "table.csv": (lambda path: path.write_text(TABLE), read_clinical),
    "pacsnode.toml": (
        lambda path: path.write_text(f'{SETTINGS}[schedules.a]\ncron = "0 3 * * 1"\n'),
        load_config,
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def sample(request, tmp_path_factory):
    (write, read), path = KINDS[request.param], tmp_path_factory.mktemp("sample") / request.param
    write(path)
    return path, path.read_bytes(), read, read(path)


@seeded
@given(edits=EDITS, length=PLACES)
def test_other_files(sample, edits, length):
    path, whole, read, expected = sample

    def outcome(content):
        path.write_bytes(content)
        try:
            return read(path)
        except Problem as problem:
            return problem

    found = outcome(mutated(whole, edits))
    assert not isinstance(found, Problem) or found.reason.message
    found = outcome(whole[: length % len(whole)])
    is_text = path.suffix in (".csv", ".toml")  # which has no length to check
    assert is_text or isinstance(found, Problem) or found == expected
