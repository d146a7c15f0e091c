"""Matrices as programs and spreadsheets save them."""

import numpy as np
import openpyxl
import pandas
import pytest

from pacsnode import sdk
from pacsnode.problems import UsageError
from pacsnode.tables.matrices import read_matrix

SPEC = sdk.MatrixInput(shapes=[(24, 36), (16, 36)], minimum=0, maximum=20)
FLOWS = np.random.default_rng(0).uniform(0.5, 4, (16, 36)).round(3)
TABLE = pandas.DataFrame(FLOWS)
LABELLED = pandas.DataFrame(FLOWS, [f"ring {n}" for n in range(16)], range(0, 360, 10))
BARE = {"header": False, "index": False}

SAVED = {
    "plain.csv": lambda path: np.savetxt(path, FLOWS, delimiter=","),
    "pandas.csv": TABLE.to_csv,
    "labelled.csv": LABELLED.to_csv,
    "german.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", **BARE),
    "quoted.csv": lambda path: TABLE.to_csv(path, decimal=",", **BARE),
    "bom.csv": lambda path: TABLE.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n", **BARE),
    "unicode.tsv": lambda path: TABLE.to_csv(path, sep="\t", encoding="utf-16", **BARE),
    "margins.csv": lambda path: path.write_text(
        f"Stress flow,ml/min/g\n\n{TABLE.to_csv(lineterminator=',,' + chr(10), **BARE)}\n,,,\n"
    ),
    "plain.xlsx": lambda path: TABLE.to_excel(path, **BARE),
    "offset.xlsx": lambda path: LABELLED.to_excel(path, startrow=3, startcol=2),
    "plain.npy": lambda path: np.save(path, FLOWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_matrix(tmp_path, name):
    SAVED[name](tmp_path / name)
    assert read_matrix(tmp_path / name, SPEC) == FLOWS.tolist()


def test_decimal_commas_are_read_where_no_value_is_below_one(tmp_path):
    (TABLE + 1).to_csv(tmp_path / "m.csv", sep=";", decimal=",", float_format="%.3f", **BARE)
    assert read_matrix(tmp_path / "m.csv", SPEC) == pytest.approx(FLOWS + 1)
    with pytest.raises(UsageError, match="two ways"):
        read_matrix(tmp_path / "m.csv", sdk.MatrixInput(shapes=[(16, 36)]))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".npy"])
@pytest.mark.parametrize(
    ("value", "fault"), [(-0.2, "is -0.2, below 0"), (np.nan, "has no value"), (250, "above 20")]
)
@pytest.mark.parametrize("cell", [(0, 0), (4, 7), (15, 35)])
def test_a_bad_value_is_refused_with_its_cell(tmp_path, suffix, value, fault, cell):
    table, path = TABLE.copy(), tmp_path / f"m{suffix}"
    table.iloc[cell] = value
    savers = {".csv": table.to_csv, ".xlsx": table.to_excel}
    savers[suffix](path, **BARE) if suffix in savers else np.save(path, table.to_numpy())
    with pytest.raises(UsageError, match=f"row {cell[0] + 1}, column {cell[1] + 1} .*{fault}"):
        read_matrix(path, SPEC)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (FLOWS.T, "36 rows of 16 values, not 24 × 36 or 16 × 36. Swap"),
        (np.vstack([FLOWS[:1], FLOWS]), "17 rows of 36"),
        (FLOWS[:0], "0 rows"),
    ],
)
def test_a_wrong_shape_is_refused(tmp_path, values, message):
    np.savetxt(tmp_path / "m.csv", values, delimiter=",")
    with pytest.raises(UsageError, match=message):
        read_matrix(tmp_path / "m.csv", SPEC)


def test_no_sheet_is_picked_from_two_and_no_pickle_is_opened(tmp_path):
    workbook = openpyxl.Workbook()
    for sheet in (workbook.active, workbook.create_sheet()):
        for row in FLOWS.tolist():
            sheet.append(row)
    workbook.save(tmp_path / "m.xlsx")
    with pytest.raises(UsageError, match="several sheets"):
        read_matrix(tmp_path / "m.xlsx", SPEC)
    np.save(tmp_path / "m.npy", FLOWS.astype(object))
    with pytest.raises(UsageError, match="not a NumPy array of numbers"):
        read_matrix(tmp_path / "m.npy", SPEC)


@pytest.mark.parametrize("suffix", [".xlsx", ".npy"])
def test_stored_numbers_never_read_two_ways(tmp_path, suffix):
    values, path = np.full((16, 36), 1.125), tmp_path / f"m{suffix}"
    np.save(path, values) if suffix == ".npy" else pandas.DataFrame(values).to_excel(path, **BARE)
    assert read_matrix(path, sdk.MatrixInput(shapes=[(16, 36)])) == values.tolist()


@pytest.mark.parametrize("first", [0, 5, 16])
def test_a_matrix_with_empty_rows_does_not_pass_for_a_smaller_one(tmp_path, first):
    values = np.insert(FLOWS, [first] * 8, np.nan, axis=0)
    pandas.DataFrame(values).to_csv(tmp_path / "m.csv", **BARE)
    with pytest.raises(UsageError, match=f"24 rows in which 8 lack values, from row {first + 1} "):
        read_matrix(tmp_path / "m.csv", SPEC)


@pytest.mark.parametrize("table", [TABLE.iloc[::-1], TABLE.iloc[:, ::-1]], ids=["rows", "columns"])
def test_a_matrix_in_reverse_order_is_refused(tmp_path, table):
    table.to_csv(tmp_path / "m.csv")
    with pytest.raises(UsageError, match="labels that count down"):
        read_matrix(tmp_path / "m.csv", SPEC)
