"""Step G: from high and normal supervoxels to fractions, segments, pages and sentences."""

from dataclasses import replace

import numpy as np

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode_habitats import accuracy, figures
from pacsnode_habitats.patient import Patient
from pacsnode_habitats.settings import MODALITIES, TITLES


def derived_origin(case: sdk.Case, findings: sdk.Findings) -> sdk.Origin:
    """Give the origin of the parts of the wall, which follows from that of the wall itself."""
    (wall,) = (segment for segment in findings.segments if segment.label == "myocardium")
    return case.derived_origin(wall.origin)


def describe(
    patient: Patient, grid: sdk.Grid, high: sdk.Mask, origin: sdk.Origin, *, scored: bool
) -> sdk.Findings:
    """Give the findings for the high supervoxels.

    `high` is by supervoxel, then by modality: all four if `scored`, or else T1 and T2.
    """
    counts = patient.counts
    covered = np.flatnonzero(counts.sum(axis=0))
    shares = counts[:, covered].T @ high / counts[:, covered].sum(axis=0)[:, None]
    overall = counts.sum(axis=1) @ high / counts.sum()
    fractions = [dict(zip((covered + 1).tolist(), column, strict=True)) for column in shares.T]
    measurements, segments, summary = [], [], []
    for index, (name, title) in enumerate(zip(MODALITIES[: len(overall)], TITLES, strict=False)):
        key = f"high_fraction_{name}"
        measurements.append(
            sdk.Measurement(
                key, overall[index], "1", "global", title=f"High {title}", shown="headline"
            )
        )
        measurements += [
            sdk.Measurement(key, share, "1", aha.region(number))
            for number, share in fractions[index].items()
        ]
        if high[:, index].any():
            mask = patient.on_grid(patient.painted(high[:, index], False), grid, False)
            colour = sdk.drawing.rgb(figures.COLOURS[index])
            segments.append(
                sdk.Segment(f"high {title}", mask, origin=origin, colour=colour, pictured=False)
            )
        summary.append(_sentence(title, overall[index], fractions[index]))
    pages = [
        figures.fractions_page(fractions),
        figures.combinations_page(high, counts),
        *figures.overlay_pages(patient, grid, high),
    ]
    if not scored:
        summary.append("Judging LGE and PET needs an atlas that suits the case.")
    return sdk.Findings(measurements, segments, pages=pages, summary=[" ".join(summary)])


def without_description(findings: sdk.Findings) -> sdk.Findings:
    """Take out what `describe` added, so that an atlas can describe the findings anew."""
    return replace(
        findings,
        measurements=[
            value for value in findings.measurements if not value.name.startswith("high_fraction")
        ],
        segments=[
            segment for segment in findings.segments if not segment.label.startswith("high ")
        ],
        pages=[],
        summary=[sentence for sentence in findings.summary if not sentence.startswith("T1 is ")],
    )


def _sentence(title: str, share: float, by_segment: dict[int, float]) -> str:
    """Name signal and place only: fibrosis and inflammation are for a reader to call."""
    ranked = sorted(by_segment, key=lambda number: -by_segment[number])
    names = [aha.NAMES[number] for number in ranked if by_segment[number] >= accuracy.SEGMENT_SHARE]
    if not names:
        return f"{title} is high in no segment."
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return f"{title} is high in {share:.0%} of the wall: {', '.join(names[:3])}{more}."
