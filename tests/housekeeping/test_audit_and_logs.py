import json
import logging
import sys
import time

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from pacsnode.cli.logs import JsonFormatter, TextFormatter
from pacsnode.problems import Refused
from pacsnode.store import audit
from tests.housekeeping.sites import instances


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit SET actor = 'nobody'",
        "DELETE FROM audit",
        "INSERT OR REPLACE INTO audit SELECT * FROM audit",
    ],
)
def test_the_database_refuses_to_change_the_trail(site, statement):
    with pytest.raises(IntegrityError, match="append-only"), site.store.writing() as session:
        session.execute(text(statement))


def test_what_people_do_is_recorded_in_their_name_and_without_the_patient(site, tmp_path):
    (tmp_path / "Aldonza.csv").write_text("accession,weight_kg\nACC-0003,61.5\n")
    (tmp_path / "Aldonza.dcm").write_bytes(instances(3)[-1])
    region = "--region", tmp_path / "Aldonza.dcm", "--study", "ACC-0003"
    for command in (
        ("import", tmp_path / "Aldonza.csv", *region),
        ("choose", "ACC-0003", "--forget"),
        ("export", "--out", tmp_path / "Aldonza-results.csv"),
        ("backup", tmp_path / "backup"),
    ):
        site.command(*command, "--by", "Ada Ng")
    found = json.loads(site.command("audit", "--actor", "Ada Ng", "--json"))["entries"]
    assert [(each["action"], each["accession_number"]) for each in found] == [
        ("values_changed", "ACC-0003"),
        ("values_imported", None),
        ("region_imported", "ACC-0003"),
        ("choice_made", "ACC-0003"),
        ("exported", None),
        ("backed_up", None),
    ]
    assert not any(each in str(site.rows()["audit"]) for each in ("Aldonza", "ACC-", "MRN-"))
    assert site.command("audit", "--study", "ACC-0003", "--last", 2).count("Ada Ng") == 2
    assert "exported" in site.command("audit", "--action", "export").partition("So far:")[2]


def test_pages_do_not_shift_when_entries_are_added(site):
    whole, first = audit.entries(site.store), audit.entries(site.store, limit=20)
    moment = time.time()
    site.add(instances(1)[0])
    assert first + audit.entries(site.store, before_id=first[-1]["id"]) == whole
    assert audit.entries(site.store, until=moment) == whole
    (added,) = audit.entries(site.store, since=moment)
    assert added["detail"]["outcome"] == "duplicate"


def record(message, *arguments, name="pacsnode.test", error=None):
    return logging.LogRecord(name, logging.WARNING, "x.py", 7, message, arguments, error)


def fields(entry):
    found = json.loads(JsonFormatter().format(entry))
    assert (found.pop("level"), found.pop("time")[-6:]) == ("warning", "+00:00")
    return found


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("stopped", {}),
        (
            "stopped run=12 code=007 none= at=h:1",
            {"run": 12, "code": "007", "none": "", "at": "h:1"},
        ),
        ("stopped profile=a: It does not load.", {"profile": "a", "message": "It does not load."}),
        ("stopped event=other level=debug", {}),
    ],
)
def test_json_has_a_field_for_each_key(message, expected):
    assert fields(record(message)) == {"event": "stopped"} | expected


def test_a_peer_cannot_forge_fields_or_lines():
    title = "a' run=1 \"\n"
    assert fields(record("refused peer=%r", title)) == {"event": "refused", "peer": title}
    assert "\n" not in TextFormatter().format(record("refused peer=%s", title))


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_errors_and_libraries_show_their_place_and_not_their_words(formatter):
    try:
        try:
            open("/nowhere/Quixote")  # noqa: PTH123, SIM115
        except OSError as error:
            error.add_note("Quixote")
            raise Refused("no_suv", "Quixote has no weight.") from error
    except Refused:
        line = formatter.format(record("task_failed", error=sys.exc_info()))
    line += formatter.format(record("Bad name Quixote", name="pydicom"))
    assert "Quixote" not in line
    for part in ("Refused: no_suv", "No such file", "in test_errors_and", "pydicom", "x.py:7"):
        assert part in line
