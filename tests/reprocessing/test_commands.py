"""`retrieve`, `reprocess` and `batches` as users run them, with a node and without."""

import json

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from pacsnode.cli import app
from pacsnode.problems import UsageError
from pacsnode.store.index.tables import Study
from pacsnode.store.index.tables.batches import Batch, Timer
from tests.support import plugins
from tests.support.studies import ct_study, value
from tests.support.tools import wait_for

WAITS_WHILE_TOLD_TO = """
while pathlib.Path(__file__).with_name("wait").exists():
    time.sleep(0.05)
"""
SETTINGS = """retrieve = "move"
[profiles.gauge]
send_to = ["pacs"]
parameters.gain = {gain}
[schedules.yearly]
cron = "0 2 1 1 *"
send = true
"""


def invoke(folder, *arguments):
    config = ["--config", str(folder / "pacsnode.toml")]
    return CliRunner().invoke(app, [*arguments, *config], catch_exceptions=False).stdout


def test_a_study_is_pulled_with_no_node_and_reprocessed_by_one_that_crashes(
    tmp_path, node, orthanc, monkeypatch
):
    plugins.install(tmp_path, node.env, "gauge", WAITS_WHILE_TOLD_TO)
    monkeypatch.syspath_prepend(tmp_path / "site")
    orthanc.start(node.port).upload((study := ct_study()).save(tmp_path / "study"))
    accession = study.instances[0].AccessionNumber
    (node.folder / "list.txt").write_text(f"{accession}\r\nMISSING\r\n", "utf-16")
    node.configure(SETTINGS.format(gain=1), pacs=orthanc.port)
    assert "1 study would be fetched" in invoke(node.folder, "retrieve", accession, "--dry-run")
    done = node.command("retrieve", "--accessions", "list.txt", "--send", check=False)
    assert "MISSING: The source has no such study" in done.stdout, done.stderr
    assert (done.returncode, len(orthanc.results("SR"))) == (1, 1)

    node.configure(SETTINGS.format(gain=2), pacs=orthanc.port)
    assert "gain 1.0 to 2.0" in invoke(node.folder, "reprocess", "--dry-run")
    with node.store() as store, store.writing() as session:
        session.add(Timer(schedule="yearly", rule="0 2 1 1 * local", due_at=0))
    (tmp_path / "site/wait").touch()
    node.start().wait_until(lambda runs: runs[-1]["status"] == "running")
    node.kill()
    (tmp_path / "site/wait").unlink()
    old, new = node.start().settle()
    assert value(new, "mean") == pytest.approx(2 * value(old, "mean"))
    assert sorted("PredecessorDocumentsSequence" in e for e in orthanc.results("SR")) == [0, 1]

    def batches():
        return json.loads(invoke(node.folder, "batches", "--json"))["batches"]

    wait_for(lambda: batches()[-1]["finished"], batches)
    assert [each["by"] for each in batches()[1:]] == ["schedule yearly"]
    assert "-100%" in invoke(node.folder, "batches", "2")
    assert accession not in node.log

    node.configure(SETTINGS.format(gain=3), pacs=orthanc.port)
    assert "Restart the node" in invoke(node.folder, "reprocess", accession)


def test_a_command_that_stands_in_for_the_node_does_only_its_own_batch(rig, node, tmp_path):
    plugins.install(tmp_path, node.env, "gauge")
    rig.profiles.clear()
    rig.receive(ct_study(1)).receive(ct_study(2)).work().set()
    rig.configure('[retention]\nmax_age_days = 1e-9\n[schedules.s]\ncron = "0 2 1 1 *"')
    with rig.store.writing() as session:
        session.add(Timer(schedule="s", rule="0 2 1 1 * local", due_at=0))
        uid = session.get(Study, 1).uid
    rig.ask("never", send=True)
    rig.receive(ct_study(3)).profiles.clear()
    rig.work()
    config = ("--config", str(rig.folder / "pacsnode.toml"))
    node.command("reprocess", uid, "--state", "never", "--profile", "gauge", *config)
    assert (rig.statuses(), rig.sent()) == (["complete"], [])
    with rig.store.reading() as session:
        assert [bool(each) for each in session.scalars(select(Batch.started_at))] == [False, True]
        assert not any(session.scalars(select(Study.images_removed_at)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["retrieve"], "whole archive"),
        (["retrieve", ""], "1 to 64 printable"),
        (["retrieve", "--patient-id", " "], "1 to 64 printable"),
        (["retrieve", "--uid", "1.2.*"], "no UID"),
        (["retrieve", "--since", "31/01/2025"], "2024-01-31"),
        (["retrieve", "A1", "--source", "out"], "'out' is no source"),
        (["retrieve", "A1", "--studies-per-minute", "0"], "greater than 0"),
        (["reprocess", "--state", "stael"], "Did you mean stale"),
        (["reprocess", "--state", "unsent"], "without --send"),
        (["reprocess", "--profile", "liver"], "No profile liver"),
        (["reprocess", "NONE"], "has no study"),
        (["batches", "9"], "no batch 9"),
    ],
)
def test_a_mistake_is_named(rig, arguments, words):
    rig.configure('[peers.web]\nurl = "http://127.0.0.1:1/dicom-web"')
    with pytest.raises(UsageError, match=words):
        invoke(rig.folder, *arguments)
