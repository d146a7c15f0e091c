"""A running node pairs a day's studies, and takes matrices for one."""

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from tests.support.checkers import iod_errors
from tests.support.plugins import install
from tests.support.studies import perfusion_study, value

SOURCE = """
from pacsnode import sdk

def measure(case, parameters):
    values = [each.read() for each in case.stacks.values()] or list(case.matrices.values())
    return sdk.Findings([sdk.Measurement("ratio", values[0].mean() / values[1].mean(), "1", "all")])

@sdk.hookimpl
def pacsnode_analyses():
    states = "stress", "rest"
    inputs = {s: sdk.StackInput(roles=["dynamic_pet"], condition=s, same_day=True) for s in states}
    inputs |= {f"{s}_flow": sdk.MatrixInput(shapes=[(2, 2)], instead_of=s) for s in states}
    return [sdk.Analysis(name="pair", version="1", title="A test", measure=measure, inputs=inputs)]
"""


@pytest.fixture(scope="module")
def pairing(module_node):
    install(module_node.folder, module_node.env, "pair", source=SOURCE)
    return module_node.configure("[profiles.pair]").start()


@pytest.fixture
def started(pairing, monkeypatch):
    monkeypatch.syspath_prepend(pairing.folder / "site")
    return pairing.for_next_test()


def day_of(seed, *descriptions):
    """A study for each description, all of one new patient."""
    studies = [
        perfusion_study(each, visit=visit, PatientID=f"P{seed}")
        for visit, each in enumerate(descriptions)
    ]
    for dataset in (each for study in studies for each in study.instances):
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            own = generate_uid(entropy_srcs=[dataset.get(keyword), str(seed)])
            setattr(dataset, keyword, own)
    return studies


def current(node):
    return [run for run in node.settle() if run["status"] not in ("cancelled", "superseded")]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_either_study_may_come_first(tmp_path, started, order, seed):
    studies = day_of(seed, "Rest", "Stress")
    for index, expected in zip(order, ("waiting", "complete"), strict=True):
        started.send(*studies[index].save(tmp_path / str(index)))
        (run,) = current(started)
        assert run["status"] == expected
    assert value(run, "ratio") == pytest.approx(2)
    rest_uid, stress_uid = (each.instances[0].StudyInstanceUID for each in studies)
    assert iod_errors(f"{run['folder']}/sr-01.dcm") == []
    sr = pydicom.dcmread(f"{run['folder']}/sr-01.dcm")
    assert sr.StudyInstanceUID == stress_uid
    assert rest_uid in [each.StudyInstanceUID for each in sr.PertinentOtherEvidenceSequence]
    (rest,) = started.json("why", rest_uid)["studies"]
    told = [each["reason"]["message"] for each in (*rest["overview"]["profiles"], *rest["runs"])]
    assert len(told) == (2 if order == (0, 1) else 1)
    assert all(f"under study {sr.AccessionNumber}," in each for each in told)


def test_one_choice_settles_both_studies_and_matrices_then_replace_the_scans(
    tmp_path, started, seed
):
    studies = day_of(seed, "Rb", "Rb")
    started.send(*studies[0].save(tmp_path / "a"), *studies[1].save(tmp_path / "b"))
    assert [run["reason"]["code"] for run in current(started)] == ["rest_or_stress"] * 2

    uid = studies[1].instances[0].StudyInstanceUID
    (seen,) = (each["overview"] for each in started.json("why", uid)["studies"])
    stress, rest = seen["stacks"][0]["id"], seen["same_day_stacks"][0]["id"]
    started.command("choose", uid, "--use", f"stress={stress}", "--use", f"rest={rest}")
    (run,) = current(started)
    assert (run["study_uid"], value(run, "ratio")) == (uid, pytest.approx(2))

    given = []
    for state, flow in (("stress", 3.3), ("rest", 1.1)):
        np.savetxt(tmp_path / f"{state}.csv", np.full((2, 2), flow), delimiter=",")
        given += ["--matrix", f"{state}={tmp_path / state}.csv"]
    started.command("import", "--study", uid, *given)
    (run,) = current(started)
    assert (run["subject"], value(run, "ratio")) == ("imported matrices", pytest.approx(3))
