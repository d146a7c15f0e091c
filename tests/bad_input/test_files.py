"""Damaged masks, models, tables and lists give a result or a refusal, and never a traceback.

A changed byte can make another valid file, so only a file cut short is also held to its values.
"""

import io

import numpy as np
import pytest
import SimpleITK

from pacsnode import sdk
from pacsnode.imaging.regions import RegionFile
from pacsnode.imaging.study import read_region_file
from pacsnode.learning import modelfile
from pacsnode.problems import Problem
from pacsnode.tables.accession_lists import read_accessions
from pacsnode.tables.clinical import read_clinical
from pacsnode.tables.matrices import read_matrix
from tests.bad_input import mutation
from tests.support.studies import GRID, lesion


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
KINDS = {
    "mask.nii": (write_mask, read_mask),
    "mask.nii.gz": (write_mask, read_mask),
    "mask.nrrd": (write_mask, read_mask),
    "model.zip": (write_model, read_model),
    "table.xlsx": (write_workbook, read_clinical),
    "matrix.npy": (lambda path: np.save(path, FLOWS), matrix),
    "matrix.csv": (lambda path: np.savetxt(path, FLOWS, "%.3f", ","), matrix),
    "table.csv": (lambda path: path.write_text(TABLE), read_clinical),
    "list.csv": (lambda path: path.write_text(TABLE, "utf-16"), read_accessions),
    "list.txt": (lambda path: path.write_text("A1\nA2\n007\n"), read_accessions),
    "list.xlsx": (write_workbook, read_accessions),
}


@pytest.fixture(scope="module", params=KINDS)
def sample(request, tmp_path_factory):
    (write, read), path = KINDS[request.param], tmp_path_factory.mktemp("sample") / request.param
    write(path)
    return path, path.read_bytes(), read, read(path)


@mutation.seeded(edits=mutation.BYTE_EDITS, length=mutation.PLACES)
def test_bytes(sample, edits, length):
    path, whole, read, expected = sample

    def outcome(content):
        path.write_bytes(content)
        try:
            return read(path)
        except Problem as problem:
            return problem

    found = outcome(mutation.with_bytes(whole, edits))
    assert not isinstance(found, Problem) or found.reason.message
    found = outcome(whole[: length % len(whole)])
    is_text = path.suffix in (".csv", ".txt")  # which has no length to check
    assert is_text or isinstance(found, Problem) or found == expected
