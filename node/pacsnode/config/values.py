"""Kinds of value that several tables have."""

import codecs
import ipaddress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo


def _ae_title(text: str) -> str:
    title = text.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


def _located(path: Path, info: ValidationInfo) -> Path:
    folder = info.context and info.context["folder"]
    try:
        return (Path(folder) / path.expanduser()).resolve() if folder else path
    except RuntimeError:
        raise ValueError("it names the home of an unknown user, or a loop of links") from None


def code_page(name: str) -> str:
    """Give Python's own name for a code page."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it should name a code page, such as cp1250 or cp1251") from None
    return codecs.lookup(name).name


CodePage = Annotated[str, AfterValidator(code_page)]
AeTitle = Annotated[str, AfterValidator(_ae_title)]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
Location = Annotated[Path, AfterValidator(_located)]
"""A path, which counts from the folder of the file that names it."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
