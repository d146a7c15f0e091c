"""A release that rests on two studies of one day."""

from dataclasses import replace

import pytest

from pacsnode import sdk
from pacsnode.encoding import write_objects
from pacsnode.encoding.pages.summary import summary_pages
from tests.encoding.releases import objects, ramp, report_of, speckle, stack_of
from tests.support.checkers import iod_errors
from tests.support.studies import perfusion_study


@pytest.fixture
def report(tmp_path):
    stress = stack_of(perfusion_study("Stress", visit=1).save(tmp_path / "stress"))
    rest = stack_of(perfusion_study("Rest", SeriesNumber=7).save(tmp_path / "rest"))
    stacks, shape = {"stress": stress, "rest": rest}, rest.grid.shape
    findings = sdk.Findings(
        [sdk.Measurement("flow", 1, "1", region, shown="headline") for region in "abcd"],
        [sdk.Segment(name, speckle(shape), on=name, pictured=False) for name in stacks],
        [sdk.ParametricMap("ramp", ramp(shape), "ms", on="rest")],
        summary=["A sentence."] * 4,
    )
    return replace(report_of(stress, findings, hold="It awaits review."), stacks=stacks)


def test_an_overlay_is_filed_with_its_images_and_the_report_with_the_run(tmp_path, report):
    write_objects(report, tmp_path / "out")

    written = objects(tmp_path / "out")
    for name, dataset in written.items():
        home = report.stack("rest" if name in ("seg-02", "map-01") else "stress")
        for keyword in "StudyInstanceUID", "AccessionNumber":
            assert dataset.get(keyword) == home.tags.text(keyword)
        assert dataset.SeriesDescription.endswith(f"(PT {home.series_numbers[0]})")
        assert iod_errors(tmp_path / "out" / f"{name}.dcm") == []
    evidence = {
        series.SeriesInstanceUID: study.StudyInstanceUID
        for study in written["sr-01"].PertinentOtherEvidenceSequence
        for series in study.ReferencedSeriesSequence
    }
    assert evidence[written["seg-02"].SeriesInstanceUID] == written["seg-02"].StudyInstanceUID


def test_a_held_summary_of_two_series_fits_one_page(report):
    assert len(summary_pages(report, None)) == 1
