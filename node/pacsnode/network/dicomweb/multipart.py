"""Reading a multipart body (RFC 2046 5.1), for STOW-RS requests and WADO-RS answers."""

from collections.abc import Iterable, Iterator
from io import BytesIO

from python_multipart import MultipartParser

_MOST_HEADER_LINES = 100


class MissingBoundary(EOFError):
    """The body ended before its first boundary."""


def read_parts(chunks: Iterable[bytes], boundary: bytes) -> Iterator[bytes]:
    """Yield the content of each part once a boundary has closed it, holding one part at a time.

    Raise `EOFError` if the body is cut short, and `ValueError` if it is not valid MIME.
    """
    parts, stage, mark = [BytesIO()], "preamble", b"--" + boundary

    def reach(new_stage: str) -> None:
        nonlocal stage
        stage = new_stage

    parser = MultipartParser(
        boundary,
        {
            "on_part_begin": lambda: reach("headers"),
            "on_headers_finished": lambda: reach("content"),
            "on_part_data": lambda data, start, end: parts[-1].writelines([data[start:end]]),
            "on_part_end": lambda: parts.append(BytesIO()),
            "on_end": lambda: reach("end"),
        },
        max_header_count=_MOST_HEADER_LINES,
    )
    piece = b"preamble\r\n"  # without it, the parser refuses a preamble that starts with a hyphen
    parser.write(piece)
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            if stage == "headers" and piece.endswith(b"\n") and chunk[start] in b" \t":
                parser.write(b"Folded:")  # it refuses a folded line, so that gets a name of its own
            # So headers go line by line, and content up to the next line that may be a boundary.
            line = start if stage == "headers" or not start else chunk.find(mark, start)
            line_end = chunk.find(b"\n", line) if line >= 0 else -1
            piece = chunk[start : line_end + 1 or None]
            # A first boundary that does not start its line must not hide the first part.
            parser.write(piece.replace(mark, b"\r\n" + mark) if stage == "preamble" else piece)
            start += len(piece)
            while len(parts) > 1:
                yield parts.pop(0).getvalue()
    if stage != "end":
        raise MissingBoundary if stage == "preamble" else EOFError
