"""Making lists of what a plugin gives for a field that takes several items."""

from collections.abc import Iterable


def make_lists(instance: object, *names: str) -> None:
    """Turn the named fields of a frozen dataclass into lists.

    One item becomes a list of one, so that a sentence is not read letter by letter. A generator
    is read once, so that a second reader does not find it empty.
    """
    for name in names:
        value = getattr(instance, name)
        if isinstance(value, str) or not isinstance(value, Iterable):
            value = [value] if value else []
        object.__setattr__(instance, name, list(value))
