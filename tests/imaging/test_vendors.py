"""A site's vendor rule finds what its author meant, or is refused."""

import pytest

from pacsnode.imaging.stack import Role
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.problems import UsageError

SPELLINGS = ["spät narbe", "spa\u0308t narbe", "spät\xa0narbe", "spät – narbe", "spät \u200bnarbe"]


def role_of(tmp_path, profile, description):
    (tmp_path / "site.toml").write_text(f"{profile}\nrole = 'lge'", "utf-8")
    tags = {"Modality": ("MR",), "Manufacturer": ("ACME",), "SeriesDescription": (description,)}
    return VendorProfiles(tmp_path).name(tags).role


@pytest.mark.parametrize("pattern", SPELLINGS)
def test_what_looks_the_same_is_found(tmp_path, pattern):
    profile = f"[[rules]]\ndescription = '^{pattern}$'"

    assert {role_of(tmp_path, profile, text.upper()) for text in SPELLINGS} == {Role.LGE}
    assert role_of(tmp_path, profile, "spat narbe") is None


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        *(
            (f"description = '{text}'", "empty")
            for text in ("", " ", "a|", "|a", "(a)?", "^", "a| ")
        ),
        ("description = '\u200b'", "empty"),
        ("description = 'narbe'\nunless = ''", "unless is empty"),
        ("description = 'narbe\xa0'", "no-break space"),
        ("description = 'narbe $'", "space at the start or end"),
        ("description = 'spÄt'", "lower case"),
        ('description = "\\bnarbe"', "single quotes"),
        ("description = 'narbe'\nscale = 0.1", "scale needs the unit"),
        ("description = 'narbe'\nskip = ''", "skip"),
    ],
)
def test_a_rule_that_would_find_everything_or_nothing_is_refused(tmp_path, lines, words):
    with pytest.raises(UsageError, match=rf"site\.toml: .*{words}"):
        role_of(tmp_path, f"[[rules]]\n{lines}", "narbe")


def test_an_empty_manufacturer_is_refused(tmp_path):
    with pytest.raises(UsageError, match="manufacturer is empty"):
        role_of(tmp_path, "manufacturer = ''\n[[rules]]\ndescription = 'narbe'", "narbe")


@pytest.mark.parametrize(
    ("pattern", "description"),
    [("^$", ""), (".*", "x"), ("^(?!.*loc)", "x"), ("^[^ ]+$", "x"), (r"^\S+\W\D$", "x y")],
)
def test_a_pattern_may_be_wide_on_purpose(tmp_path, pattern, description):
    assert role_of(tmp_path, f"[[rules]]\ndescription = '{pattern}'", description) == Role.LGE
