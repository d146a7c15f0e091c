"""The statements for the usual instance must leave the index as the general code would."""

import time

import pytest
from sqlalchemy import select, update

from pacsnode.config import NodeSettings
from pacsnode.problems import Failed
from pacsnode.store import Store
from pacsnode.store.index import tables
from pacsnode.store.ingest.fast_path import FastIndexer
from pacsnode.store.ingest.intake import IngestOutcome, Intake
from tests.support.studies import ct_study

FAR = 4e9
TIMES = {"at", "received_at", "quiet_until"}
"""Columns of which only the change can be compared."""


def rows(store):
    with store.reading() as session:
        return {
            (table.name, row["id"]): dict(row)
            for table in tables.Base.metadata.sorted_tables
            for row in session.execute(select(table)).mappings()
        }


def index_after(root, first, statement, second):
    with Store(root) as store:
        intake = Intake(store, NodeSettings(min_free_mb=1))
        intake.add(first.read_bytes(), "CT1")
        if statement is not None:
            with store.writing() as session:
                session.execute(statement)
        before = rows(store)
        time.sleep(0.02)  # a file's time moves in ticks
        intake.add(second.read_bytes(), "CT2")
        return {
            key: row | {name: row[name] != before.get(key, {}).get(name) for name in TIMES & {*row}}
            for key, row in rows(store).items()
        }


@pytest.mark.parametrize(
    ("header", "statement", "is_usual"),
    [
        ({}, None, True),
        ({"AccessionNumber": "OTHER", "StudyDescription": "Other"}, None, True),
        ({"AccessionNumber": "", "LossyImageCompression": "01"}, None, True),
        ({}, update(tables.Study).values(quiet_until=None), False),
        ({}, update(tables.Study).values(quiet_until=FAR, priority=20), True),
        ({}, update(tables.Study).values(resent_at=FAR, revision=7), True),
        ({"PatientID": "OTHER"}, None, False),
        ({"PatientName": "Other^Name"}, None, False),
        ({"IssuerOfPatientID": "HERE"}, update(tables.Study).values(issuer=""), False),
        ({"StudyInstanceUID": "2.25.1"}, None, False),
        ({}, update(tables.Study).values(images_removed_at=FAR), False),
    ],
)
def test_the_index_is_the_same_either_way(tmp_path, monkeypatch, header, statement, is_usual):
    study, append, appended = ct_study(), FastIndexer.append, []
    study.instances[1].update(header)
    first, second, *_ = study.save(tmp_path / "study")

    def noting(*arguments):
        appended.append(append(*arguments))
        return appended[-1]

    monkeypatch.setattr(FastIndexer, "append", noting)
    quick = index_after(tmp_path / "quick", first, statement, second)
    monkeypatch.setattr(FastIndexer, "append", lambda *_: False)
    assert quick == index_after(tmp_path / "general", first, statement, second)
    assert appended == [False, is_usual]


def test_an_instance_that_another_sender_entered_meanwhile_is_entered_once(tmp_path, monkeypatch):
    data = ct_study().save(tmp_path / "study")[0].read_bytes()
    monkeypatch.setattr(FastIndexer, "was_seen", lambda *_: False)
    with Store(tmp_path / "data") as store:
        for sender in ("CT1", "CT2"):
            Intake(store, NodeSettings(min_free_mb=1)).add(data, sender)
        with store.reading() as session:
            assert session.scalars(select(tables.Instance)).one().is_current


def test_a_full_index_refuses_the_instance_and_keeps_none_of_its_rows(tmp_path):
    first, second, *_ = (path.read_bytes() for path in ct_study().save(tmp_path / "study"))
    with Store(tmp_path / "data") as store:
        intake = Intake(store, NodeSettings(min_free_mb=1))
        intake.add(first, "CT1")
        before = rows(store)
        with store.database.writing_directly() as connection:
            assert connection.execute("PRAGMA synchronous").fetchall() == [(2,)]  # FULL
            connection.execute("PRAGMA max_page_count = 1").fetchall()  # as many as it has
        with pytest.raises(Failed, match="disk is full"):
            intake.add(second, "a sender too long for the pages that there are" * 1000)
        assert rows(store) == before
        assert intake.add(second, "CT1").outcome is IngestOutcome.NEW
