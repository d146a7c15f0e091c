"""Which differences between two machines keep one from the other's runs."""

import pytest

from pacsnode.config import Config, NodeSettings
from pacsnode.plugins.profiles import Profile, ProfileSettings
from pacsnode.service.heartbeat import fingerprints


def fingerprint(node=None, volume="a", **settings):
    profile = Profile("p", ProfileSettings(plugin="p", **settings))
    return fingerprints(Config(node=NodeSettings(**node or {})), {"p": profile}, volume)


@pytest.mark.parametrize(
    "change",
    [
        {"review": "always"},
        {"send_to": ["pacs"]},
        {"parameters": {"gain": 2}},
        {"volume": "b"},
        {"node": {"institution": "Elsewhere"}},
    ],
    ids=str,
)
def test_what_changes_a_result_or_its_fate_counts(change):
    assert fingerprint(**change) != fingerprint()


@pytest.mark.parametrize("name", ["site.toml", "Site.TOML.txt"])
def test_a_vendor_profile_counts_by_its_content(tmp_path, name):
    (tmp_path / "._site.toml").write_bytes(b"\0\5\x16\7\xff")
    (tmp_path / name).write_text("# one")
    before = fingerprint({"vendor_profiles": tmp_path})
    (tmp_path / name).write_text("# another")
    assert fingerprint({"vendor_profiles": tmp_path}) != before


def test_the_size_of_a_machine_does_not_count():
    assert fingerprint({"workers": 16}, memory_limit_mb=512, time_limit_seconds=5) == fingerprint()
