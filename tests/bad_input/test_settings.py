"""A damaged configuration, profile or mark is refused by name, or else a study can be matched."""

import json
import time
from importlib.resources import files

import pytest
from hypothesis import strategies as st

from pacsnode.config import load_config
from pacsnode.imaging.regions import marks
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.plugins.discovery import discover
from pacsnode.plugins.profiles import resolve_profiles
from pacsnode.problems import UsageError
from tests.bad_input import mutation
from tests.bad_input.samples import cases, lesion_means, study_with

EXAMPLE = (files("pacsnode_profiles") / "pacsnode.example.toml").read_text()
CONFIG = (
    "".join(line for line in EXAMPLE.splitlines(True) if not line.startswith("#"))
    + """
[peers.web]
url = "https://127.0.0.1/dicom-web"
token_file = "token"
timeout_seconds = 30
[webhook]
url = "http://127.0.0.1/events"
states = ["held"]
[retention]
max_age_days = 30
[schedules.a]
cron = "0 3 * * 1"
time_zone = "Europe/Berlin"
window = "22:00-06:00"
last_days = 2
pull.studies_per_minute = 6
"""
)
ANALYSIS = """
[profiles.liver]
plugin = "radiomics"
analysis = "radiomics"
review = "always"
time_limit_seconds = 60
parameters.pet.bin_width = 0.5
parameters.pet.classes = ["glcm"]
[profiles.liver.inputs.image]
roles = ["static_pet"]
each = true
suv = true
same_day = false
starts_run = false
instead_of = ""
[profiles.liver.inputs.regions]
on = "image"
optional = false
starts_run = true
aliases.liver = ["les*"]
labels = ["liver"]
walls.wall = { outer = ["a"], inner = ["b"] }
max_count = 3
"""
VENDOR = """
manufacturer = 'siemens'
[[rules]]
modality = "PT"
description = '\\bpet (ac|ctac)'
unless = 'nac'
role = "static_pet"
condition = "rest"
unit = "Bq/ml"
scale = 1
"""


def damaged(text):
    whole = text.encode()
    return (
        mutation.SETTING_EDITS.map(lambda edits: mutation.with_settings(text, edits).encode())
        | mutation.BYTE_EDITS.map(lambda edits: mutation.with_bytes(whole, edits))
        | mutation.PLACES.map(lambda length: whole[: length % len(whole)])
    )


def outcome(read, path, content):
    """None for a refusal, which has to name the file."""
    path.write_bytes(content)
    try:
        return read(path)
    except UsageError as error:
        message = error.reason.message
    assert path.name in message
    return None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_with("RTSTRUCT", tmp_path_factory.mktemp("study"))[0]


@pytest.fixture(scope="module")
def read_profiles(folder, study):
    plugins = discover(["radiomics"])

    def read(path):
        return resolve_profiles(load_config(path), plugins, path.name)

    profile = outcome(read, folder / "site.toml", ANALYSIS.encode())["liver"]
    assert lesion_means(study, profile=profile) == [pytest.approx(4, rel=1e-3)]
    return read


def test_the_samples_are_whole(folder, study):
    assert outcome(load_config, folder / "pacsnode.toml", CONFIG.encode()).schedules
    (case,) = cases(study, vendors=read_vendors(folder, VENDOR.encode()))
    assert case.primary.traits.condition == "rest"


@mutation.seeded(2 * mutation.EXAMPLES, content=damaged(CONFIG))
def test_configuration(folder, content):
    config = outcome(load_config, folder / "pacsnode.toml", content)
    for schedule in config.schedules.values() if config else ():
        assert schedule.next_time(now := time.time()) > now


@mutation.seeded(content=damaged(ANALYSIS))
def test_analysis_profile(folder, study, read_profiles, content):
    for profile in (outcome(read_profiles, folder / "site.toml", content) or {}).values():
        assert profile.problem is None
        assert len(list(cases(study, profile))) <= 1


def read_vendors(folder, content):
    (path := folder / "vendors" / "site.toml").parent.mkdir(exist_ok=True)
    return outcome(lambda path: VendorProfiles(path.parent), path, content)


@mutation.seeded(content=damaged(VENDOR))
def test_vendor_profile(folder, study, content):
    if vendors := read_vendors(folder, content):
        assert len(lesion_means(study, vendors=vendors)) <= 1


@pytest.mark.parametrize("name", ["SITE.TOML", "site.toml.txt"])
def test_a_vendor_profile_counts_under_the_name_that_windows_gives_it(tmp_path, study, name):
    (tmp_path / name).write_text(VENDOR, "utf-8-sig", newline="\r\n")
    (tmp_path / "._site.toml").write_bytes(b"\0\5\x16\7")
    (case,) = cases(study, vendors=VendorProfiles(tmp_path))
    assert case.primary.traits.condition == "rest"


@pytest.mark.parametrize(("right", "wrong"), [("siemens", "SIEMENS"), ("pet (", "pet-(")])
def test_a_pattern_that_can_never_be_found_is_refused(tmp_path, right, wrong):
    (tmp_path / "site.toml").write_text(VENDOR.replace(right, wrong))
    with pytest.raises(UsageError, match="in lower case, with a space for each"):
        VendorProfiles(tmp_path)


@pytest.fixture(scope="module", params=[[(3, 6, 5)], [(2, 4, 3), (5, 8, 8)]], ids=["point", "box"])
def mark(request, folder, study):
    """A mark as the console writes it, and what the study gives with other bytes in its place."""
    (case,) = cases(study)
    whole = marks.Mark.on(case.primary, request.param, "mark", "Ada").model_dump_json().encode()
    path = folder / f"mark{marks.SUFFIX}"

    def means_with(content):
        path.write_bytes(content)
        return lesion_means(study, regions=[path])

    assert means_with(whole) == [pytest.approx(4, rel=1e-3)]
    return whole, means_with


@mutation.seeded(mutation.EXAMPLES // 4, edits=mutation.BYTE_EDITS, coordinate=st.floats())
def test_mark(mark, edits, coordinate):
    whole, means_with = mark
    moved = json.loads(whole)
    moved["points_mm"][0][0] = coordinate
    for content in (mutation.with_bytes(whole, edits), json.dumps(moved).encode()):
        assert len(means_with(content)) <= 1
