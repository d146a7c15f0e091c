"""A store that 0.2.0 left in the middle of its work migrates, and the node finishes that work.

Study N of the store has a mean of 10 N HU. The first is in an open batch. Of the second, run 1 is
rejected and run 2 is held for that. The third has unsent objects, the fourth has a queued run, and
the fifth is unmatched.
"""

import tarfile
from pathlib import Path

import pydicom
import pytest
from sqlalchemy import MetaData, create_engine, select, text

from pacsnode.config import NodeSettings
from pacsnode.store.index import migrations
from pacsnode.store.index.postgres import Postgres
from tests.support.studies import value
from tests.support.tools import wait_for

PROFILES = """
[peers.out]
folder = "out"
[profiles.radiomics]
send_to = ["out"]
"""


def move_to_postgresql(data, url):
    """Make the index that 0.2.0 would have there, row for row."""
    source = create_engine(f"sqlite:///{data}/index.sqlite")
    target = Postgres(NodeSettings(database_url=url))
    with source.connect() as old, target.engine.begin() as new:
        migrations.upgrade(new, "0002")
        (schema := MetaData()).reflect(old)
        for table in (table for table in schema.sorted_tables if "id" in table.c):
            for row in old.execute(select(table)).mappings():
                new.execute(table.insert(), dict(row))
            sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
            new.execute(text(f"SELECT setval({sequence}, max(id)) FROM {table.name}"))
    source.dispose()
    target.close()
    (data / "index.sqlite").unlink()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_every_kind_of_unfinished_work_is_finished(node, request, database):
    with tarfile.open(Path(__file__).with_name("0.2.0") / "unfinished.tar.xz") as archive:
        archive.extractall(node.folder, filter="data")
    (node.folder / "out").mkdir()
    settings = ""
    if database == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        move_to_postgresql(node.folder / "data", url)
        settings = f'database_url = "{url}"'
    node.configure(PROFILES, settings=settings).start()
    wait_for(lambda: "batch_finished" in node.log, lambda: node.log)

    runs = [run for run in node.settle() if run["is_current"]]
    assert sorted((value(run, "mean"), run["status"]) for run in runs) == [
        (10, "complete"),
        (20, "held"),
        (20, "rejected"),
        (30, "complete"),
        (40, "complete"),
        (50, "complete"),
    ]
    assert runs[0]["verdicts"][0]["reason"] == "It includes the bladder"
    sent = [pydicom.dcmread(path) for path in node.folder.glob("out/**/*.dcm")]
    complete = [run["study_uid"] for run in runs if run["status"] == "complete"]
    assert sorted(e.StudyInstanceUID for e in sent if e.Modality == "SR") == sorted(complete)

    assert "no longer hold run 2" in node.command("approve", 1).stdout
    assert {each["state"] for each in node.settle()[0]["deliveries"]} == {"sent"}
