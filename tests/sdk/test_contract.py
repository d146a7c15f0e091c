import os
import sys

import numpy as np
import pytest

from pacsnode import sdk, testing
from pacsnode.problems import Failed
from tests.support import REPOSITORY
from tests.support.studies import GRID, ct_study, lesion
from tests.support.tools import pacsnode, run

EXAMPLE = REPOSITORY / "examples/hotspot"
CT = sdk.StackInput(roles=["ct"])


def analysis(findings=None, **changes):
    declared = {"name": "test", "version": "1", "title": "Test", "inputs": {"ct": CT}}
    return sdk.Analysis(**declared | changes, measure=lambda _case, _parameters: findings)


def test_the_tutorials_package_installs_and_runs(tmp_path):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    run(sys.executable, "-m", "pip", *install, EXAMPLE)
    env = os.environ | {"PYTHONPATH": str(site)}
    pacsnode("phantom", "hotspot", "--out", tmp_path / "in", env=env)
    done = pacsnode("analyze", tmp_path / "in", "--profile", "hotspot", "--out", tmp_path, env=env)
    assert "uptake: volume 6.4 ml" in done.stdout
    tests = run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", EXAMPLE, env=env)
    assert "4 passed" in tests.stdout


def test_the_tutorial_shows_the_example_as_it_is():
    tutorial = (REPOSITORY / "docs/writing-a-plugin.md").read_text()
    assert (EXAMPLE / "pacsnode_hotspot.py").read_text() in tutorial


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "My Plugin"}, "name must be"),
        ({"inputs": {"age": sdk.ClinicalInput()}}, "start with a StackInput"),
        ({"inputs": {"ct": CT, "lesion": sdk.RegionInput(on="pet")}}, "is on 'pet'"),
        ({"inputs": {"ct": CT, "age": sdk.ClinicalInput(instead_of="x")}}, "instead of 'x'"),
    ],
)
def test_a_wrong_declaration_names_the_mistake(changes, message):
    with pytest.raises(ValueError, match=message):
        analysis(**changes)


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ([sdk.Segment("a", lesion()[1:])], "has the shape"),
        ([sdk.Segment("a", lesion()), sdk.Segment("a", lesion())], "same label"),
        ([sdk.Segment("a", lesion(), on="pet")], "none of the run's stacks"),
    ],
)
def test_findings_that_do_not_fit_the_case_fail_the_run(tmp_path, segments, message):
    with pytest.raises(Failed, match=message):
        testing.analyze(analysis(sdk.Findings(segments=segments)), ct_study(), tmp_path)


def test_stored_findings_come_back_whole(tmp_path):
    values = np.where(lesion(), 1.5, np.nan).astype(np.float32)
    given = sdk.Findings(
        [sdk.Measurement("a", 0.1, "ml", "lesion", code=sdk.codes.VOLUME, shown="headline")],
        [sdk.Segment("lesion", lesion(), colour=(250, 0, 0), time=0)],
        [sdk.ParametricMap("k", values, "1", title="K")],
        [sdk.Page.draw("Curve", lambda figure: figure.add_subplot().plot([0, 1]), "A line.")],
        [sdk.Check("fit", np.True_, "It fits.")],
        ["All is well."],
    )
    (result,) = testing.analyze(analysis(given), ct_study(), tmp_path)
    kept = result.findings
    assert (kept.measurements, kept.checks, kept.summary) == (
        given.measurements,
        given.checks,
        given.summary,
    )
    assert repr((kept.segments, kept.maps, kept.pages)) == repr(
        (given.segments, given.maps, given.pages)
    )
    assert np.array_equal(kept.segments[0].mask, lesion())
    assert np.array_equal(kept.maps[0].values, values, equal_nan=True)
    assert np.array_equal(kept.pages[0].pixels, given.pages[0].pixels)
    assert result.case.is_phantom
    assert result.case.primary.grid.matches(GRID)


def test_one_sentence_or_finding_is_a_list_of_one():
    mean = sdk.Measurement("mean", 1, "1", "global")
    findings = sdk.Findings(mean, summary="All is well.", warnings="Look.", automatic="liver")
    findings += sdk.Findings(summary=(f"Step {number}." for number in (1, 2)), warnings="")
    assert findings.measurements == [mean]
    assert findings.summary == ["All is well.", "Step 1.", "Step 2."]
    assert (findings.warnings, findings.automatic) == (["Look."], ["liver"])
    assert sdk.Section("Title", "A paragraph.").text == ["A paragraph."]


def test_measurements_from_a_generator_are_not_lost(tmp_path):
    findings = sdk.Findings(sdk.Measurement(name, 1, "1", "global") for name in ("a", "b"))
    (result,) = testing.analyze(analysis(findings), ct_study(), tmp_path)
    assert result.findings.by_region == {"global": {"a": 1, "b": 1}}


def test_text_of_the_wrong_shape_is_refused():
    with pytest.raises(TypeError, match="summary takes only strings"):
        sdk.Findings(summary=[["nested"]])
    with pytest.raises(TypeError, match="list of cells"):
        sdk.Section("Title", table=["Name", "Value"])
