"""Code pages, formulas, merged cells and sheets, for every kind of table."""

import zipfile

import openpyxl
import pytest

from pacsnode import sdk
from pacsnode.problems import UsageError
from pacsnode.tables.accession_lists import read_accessions
from pacsnode.tables.clinical import read_clinical
from pacsnode.tables.matrices import read_matrix

HEADER = ["accession", "weight_kg", "age"]
RUSSIAN = "accession;risk\nA1;высокий\nA2;низкий\n"
SQUARE = sdk.MatrixInput(shapes=[(3, 3)])


def values(path, encoding=None):
    return {row.visit.accession: row.values for row in read_clinical(path, encoding)}


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_small_windows_file_is_read_rightly(tmp_path, saved_as):
    (path := tmp_path / "table.csv").write_text("accession;risk\nSØ24001;élevé\n", saved_as)

    assert values(path) == {"SØ24001": {"risk": "élevé"}}
    assert read_accessions(path) == ["SØ24001"]


@pytest.mark.parametrize("named", [None, "cp1252", "cp1251"])
@pytest.mark.parametrize("words", [["°C", "€"], ["да", "Ж"], ["½"]])
def test_utf_8_is_never_taken_for_a_code_page(tmp_path, words, named):
    (path := tmp_path / "list.txt").write_text("\n".join(["accession;x", *words]), "utf-8")

    assert read_accessions(path, named) == words


def test_another_code_page_is_refused_until_it_is_named(tmp_path):
    (path := tmp_path / "table.csv").write_text(RUSSIAN, "cp1251")

    with pytest.raises(UsageError, match=r"UTF-16 or Windows-1252 text.*--encoding"):
        values(path)
    assert values(path, "cp1251") == {"A1": {"risk": "высокий"}, "A2": {"risk": "низкий"}}


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Łódź", "cp1250"),
        ("àéèêô", "cp1252"),
        ("高い", "cp932"),
        ("Zürich", "mac-roman"),
        ("Zürich", "iso8859-1"),
        ("Zürich", "utf-16-le"),
    ],
)
def test_a_named_code_page_is_believed(tmp_path, word, encoding):
    (path := tmp_path / "table.csv").write_text(f"accession,site\nA,{word}\n", encoding)

    assert values(path, encoding) == {"A": {"site": word}}


def workbook(tmp_path, rows, merged=(), edits=()):
    """`edits` change the XML, as other programs than openpyxl would have written it."""
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            content = content.replace(b"<v></v>", b"<v/>").replace(b"<v />", b"<v/>")
            for old, new in edits:
                content = content.replace(old, new)
            archive.writestr(name, content)
    return path


CALCULATED = (b'fullCalcOnLoad="1"', b"")


@pytest.mark.parametrize("edits", [[], [(b"<v/>", b"<v>0</v>")]], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_without_its_result_is_refused(tmp_path, edits):
    with pytest.raises(UsageError, match=r"row 2, column age: '=60\+1' is a formula"):
        read_clinical(workbook(tmp_path, [HEADER, ["A", 70, "=60+1"]], edits=edits))
    with pytest.raises(UsageError, match=r"line 2: '=B2' is a formula"):
        read_accessions(workbook(tmp_path, [["A1"], ["=B2"]], edits=edits))
    with pytest.raises(UsageError, match="row 1, column 1 is a formula"):
        read_matrix(workbook(tmp_path, [["=1+1", 2.5, 1], *[[1.5] * 3] * 2], edits=edits), SQUARE)


@pytest.mark.parametrize(
    ("edits", "age"),
    [
        ([(b"<v/>", b"<v>61</v>")], 61),
        ([(b"<v/>", b"<v>0</v>"), CALCULATED], 0),
        ([(b'<c r="C2"', b'<c r="C2" t="str"'), CALCULATED], None),
    ],
    ids=["number", "zero", "empty text"],
)
def test_a_formula_gives_its_saved_result(tmp_path, edits, age):
    path = workbook(tmp_path, [HEADER, ["A", 70, "=D2"]], edits=edits)

    assert values(path)["A"].get("age") == age


def test_formulas_in_a_title_and_a_total_do_no_harm(tmp_path):
    rows = [["=TODAY()"], HEADER, ["A", 70, 61], ["Total", "=SUM(B3:B3)"]]

    assert values(workbook(tmp_path, rows)) == {"A": {"weight_kg": 70, "age": 61}}


def test_a_cell_merged_down_gives_its_value_to_each_row(tmp_path):
    rows = [["Cohort"], HEADER, ["A", 70, 61], ["B", 72], ["C", "n/a"], ["A note"]]
    path = workbook(tmp_path, rows, ["A1:C1", "C3:C4", "B5:C5", "A6:C6"])

    assert values(path) == {"A": {"weight_kg": 70, "age": 61}, "B": {"weight_kg": 72, "age": 61}}


def test_a_value_merged_across_columns_is_refused(tmp_path):
    with pytest.raises(UsageError, match="row 2: '70' is merged across"):
        read_clinical(workbook(tmp_path, [HEADER, ["A", 70]], ["B2:C2"]))
    with pytest.raises(UsageError, match="row 3, column 1 is merged across"):
        read_matrix(workbook(tmp_path, [*[[1.5] * 3] * 2, [2.5]], ["A3:C3"]), SQUARE)


def test_a_header_of_two_merged_rows_is_refused(tmp_path):
    rows = [["accession", "pressure"], [None, "systolic", "diastolic"], ["A", 120, 80]]

    with pytest.raises(UsageError, match="row 2 is a header that differs"):
        read_clinical(workbook(tmp_path, rows, ["A1:A2", "B1:C1"]))


@pytest.mark.parametrize("text", ["1.250", "1,250"])
def test_stored_numbers_do_not_settle_how_a_typed_one_is_meant(tmp_path, text):
    path = workbook(tmp_path, [["accession", "dose"], ["A", 72.5], ["B", text]])

    with pytest.raises(UsageError, match=r"row 3, .* a decimal or a thousands separator"):
        read_clinical(path)


def test_no_table_is_picked_from_two_unless_one_is_hidden(tmp_path):
    book = openpyxl.Workbook()
    for sheet, weight_kg in ((book.active, 90), (book.create_sheet("Corrected"), 70)):
        sheet.append(HEADER)
        sheet.append(["A", weight_kg])
    book.save(path := tmp_path / "table.xlsx")
    with pytest.raises(UsageError, match="several sheets: Sheet, Corrected"):
        read_clinical(path)

    book["Sheet"].sheet_state = "hidden"
    book.save(path)
    assert values(path) == {"A": {"weight_kg": 70}}


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *(
            (word, "mac-roman")
            for word in ("élevé", "SØ24001", "état", "männlich", "höher", "früh")
        ),
        *((word, "cp850") for word in ("élevé", "état", "mäßig", "höher", "très", "año", "høy")),
    ],
)
def test_macintosh_and_ms_dos_files_are_refused_until_they_are_named(tmp_path, word, encoding):
    (path := tmp_path / "table.csv").write_text(f"accession;risk\nA1;{word}\n", encoding)

    with pytest.raises(UsageError, match=r"table\.csv does not read as") as refusal:
        values(path)
    assert repr(word.encode(encoding).decode("cp1252")) in str(refusal.value)
    assert values(path, encoding) == {"A1": {"risk": word}}


@pytest.mark.parametrize(
    "word",
    [
        "m²",
        "µg",
        "O’Brien",
        "Größe",
        "cœur",
        "Dušan",
        "Škoda",
        "T °C",
        "Mean±SD",
        "„gut“",
        "Gadovist®",
        "Hodgkin–Lymphom",
        "très élevé",
        "¿sí?",
        "N°lit",
        "kg/m²",
    ],
)
def test_ordinary_windows_text_is_read(tmp_path, word):
    (path := tmp_path / "table.csv").write_text(f"accession;risk\nA1;{word}\n", "cp1252")

    assert values(path) == {"A1": {"risk": word}}
