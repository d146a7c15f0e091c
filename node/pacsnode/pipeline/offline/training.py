"""Having a plugin train a model or validate itself, in a child."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from pacsnode.config import validate
from pacsnode.learning import modelfile, report
from pacsnode.learning.clinical import Values, Visit
from pacsnode.pipeline.analysis import results
from pacsnode.pipeline.child import Limits, isolated
from pacsnode.pipeline.offline import drift
from pacsnode.pipeline.offline.cohorts import Member
from pacsnode.pipeline.plugins import IMPORT_LIMITS, load_analysis
from pacsnode.pipeline.profiles import Profile
from pacsnode.sdk import Card, Section

_LONG = Limits(seconds=7 * 24 * 3600, memory_mb=psutil.virtual_memory().total >> 20)


def check_settings(profile: Profile, given: Mapping[str, Any]) -> dict[str, Any]:
    """The training settings with their defaults, before any time is spent on measuring."""
    name = profile.offering("train").name
    return isolated(partial(_settings, profile.settings.plugin, name, given), IMPORT_LIMITS)


def _settings(plugin: str, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    return validate(load_analysis(plugin, name).training, given, "--set").model_dump(mode="json")


def train(
    profile: Profile,
    members: Sequence[Member],
    outcomes: Mapping[Visit, Values],
    settings: Mapping[str, Any],
    model_file: Path,
    report_file: Path,
) -> Card:
    slim = [replace(each, job=None) for each in members]
    return isolated(
        partial(_train, profile, slim, outcomes, settings, model_file, report_file), _LONG
    )


def _train(
    profile: Profile,
    members: Sequence[Member],
    outcomes: Mapping[Visit, Values],
    settings: Mapping[str, Any],
    model_file: Path,
    report_file: Path,
) -> Card:
    analysis = load_analysis(profile.settings.plugin, profile.offering("train").name)
    assert analysis.train is not None
    patients: dict[str, int] = {}
    samples, folders = [], []
    for each in sorted(members, key=lambda each: (each.visit.date, each.visit.study_uid)):
        if each.folder and not each.left_out:
            # Two patients who share an ID count as one, which is the safe side for a split.
            number = patients.setdefault(each.visit.patient_id or repr(each.visit), len(patients))
            known = outcomes.get(each.visit, {})
            folders.append(each.folder)
            samples.append(
                results.load_sample(
                    each.folder, patient=str(number), clinical=each.clinical, outcomes=known
                )
            )
    trained = analysis.train(samples, analysis.training.model_validate(settings))
    used = (folder for each, folder in zip(samples, folders, strict=True) if each in trained.used)
    method = analysis.name, analysis.version, profile.parameters
    card = modelfile.card_for(trained, *method, settings, drift.cohort_ranges(used, trained.scores))
    sections = [report.card_section(card), *trained.sections]
    if count := sum(bool(each.left_out) for each in members):
        text = f"{count} of {len(members)} cases gave no usable measurements; `train` listed them."
        sections.insert(1, Section("Cases left out", [text]))
    report.write_report(report_file, f"{analysis.title}: a trained model", sections)
    modelfile.write_model(model_file, card, trained, report_file.read_text("utf-8"))
    return card


def run_validation(profile: Profile, seed: int) -> list[Section]:
    name = profile.offering("validate").name
    return isolated(partial(_validate, profile.settings.plugin, name, seed), _LONG)


def _validate(plugin: str, name: str, seed: int) -> list[Section]:
    routine = load_analysis(plugin, name).validate
    assert routine is not None
    return list(routine(seed))
