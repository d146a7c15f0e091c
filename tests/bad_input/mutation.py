"""Seeded damage to a file's bytes, to DICOM elements and to the values of settings.

`PACSNODE_EXAMPLES` sets how many examples each test tries.
"""

import io
import os

import pydicom
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.dataelem import RawDataElement

EXAMPLES = int(os.environ.get("PACSNODE_EXAMPLES", 60))

PIECES = [b"\xff" * 4, b"\0" * 4, b"-1", b"nan", b"9e99"]
ELEMENT_VALUES = [
    *(None, b"", b"0 ", b"-1", b"2 ", b"9e99", b"1e-9", b"nan ", b"1\\2 ", b"x ", b"x" * 300),
    *(b"\0\0", b"\2\0", b"\xff\xff", b"\1\0\2\0", b"\\".join([b"0"] * 6) + b" "),
]
"""None removes the element."""
SETTING_VALUES = [
    *(
        None,
        '""',
        '" "',
        '"x"',
        '"["',
        '"*"',
        '"."',
        '"~nobody-at-all/x"',
        '"a\\u0000"',
        '"Europe"',
    ),
    *('"a{99999999999}"', f'"{"x" * 300}"', "0", "-1", "0.5", "1e-320", "1e308", "nan", "9" * 30),
    *("true", "[]", '[""]', "[1]", "[[]]", "{}", "{x = 1}", "0001-01-01", "12:00:00"),
]
"""As TOML spells them. None removes the line."""

PLACES = st.integers(0, 2**16).map(lambda place: place * 7919)


def _edits(*parts):
    return st.lists(st.tuples(PLACES, *parts), min_size=1, max_size=3)


BYTE_EDITS = _edits(st.binary(max_size=4) | st.sampled_from(PIECES), st.booleans())
ELEMENT_EDITS = _edits(st.sampled_from(ELEMENT_VALUES))
SETTING_EDITS = _edits(st.sampled_from(SETTING_VALUES))


def seeded(examples=EXAMPLES, **strategies):
    repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=examples)
    return lambda test: repeatable(given(**strategies)(test))


def with_bytes(content, edits):
    """Each edit overwrites, or else inserts."""
    data = bytearray(content)
    for place, piece, overwrites in edits:
        at = place % len(data)
        data[at : at + len(piece) * overwrites] = piece
    return bytes(data)


def elements_of(dataset):
    """Each element with its parent, at any depth. Of a long sequence, the first two items."""
    for element in dataset:
        if element.keyword != "SpecificCharacterSet":  # which pydicom needs for writing
            yield dataset, element
        for item in element.value[:2] if element.VR == "SQ" else ():
            yield from elements_of(item)


def with_elements(content, edits):
    """A DICOM file that still parses. A sequence is emptied, or gets its first item twice."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    elements = list(elements_of(dataset))
    for place, value in {place % len(elements): value for place, value in edits}.items():
        parent, element = elements[place]
        if value is None:
            del parent[element.tag]
        elif element.VR == "SQ":
            element.value = [*element.value[:1], *element.value] if value else []
        else:
            raw = RawDataElement(element.tag, element.VR, len(value), value, 0, False, True)
            parent._dict[element.tag] = raw
    with pydicom.filebase.DicomBytesIO() as file:
        file.is_implicit_VR, file.is_little_endian = False, True
        file.write(bytes(128) + b"DICM")
        pydicom.filewriter.write_file_meta_info(file, dataset.file_meta)
        pydicom.filewriter.write_dataset(file, dataset)
        return file.getvalue()


def with_settings(text, edits):
    lines = text.splitlines()
    keys = [(at, line.partition(" = ")[0]) for at, line in enumerate(lines) if " = " in line]
    for place, value in edits:
        at, key = keys[place % len(keys)]
        lines[at] = "" if value is None else f"{key} = {value}"
    return "\n".join(lines)
