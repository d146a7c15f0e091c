"""One flipped bit in a stored file or in the index."""

import json
import os
import sqlite3
import threading
from contextlib import closing
from io import BytesIO

import pydicom
import pytest
import requests
from sqlalchemy import delete, select

from pacsnode.delivery.sending import deliver
from pacsnode.problems import Failed, Needs
from pacsnode.runs.context import Context
from pacsnode.store import integrity, lookup
from pacsnode.store.index.tables import (
    Delivery,
    Instance,
    Release,
    ResultObject,
    Run,
    StoredFile,
    Study,
)
from pacsnode.store.ingest.intake import IngestOutcome
from tests.housekeeping.sites import Site, instances
from tests.support.studies import pet_study, value
from tests.support.tools import wait_for


def flip(path, at=-100):
    """The size and the time stay, as they do when a disk decays."""
    stat, content = path.stat(), bytearray(path.read_bytes())
    content[at] ^= 0x40
    path.write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def image_of(site, number):
    digest = site.all(select(Instance.digest).filter_by(study_id=number, is_image=True))[0]
    return site.store.root / site.store.image_path(digest)


def verdicts(site):
    checks = json.loads(site.command("doctor", "--json"))["checks"]
    return {check["subject"]: check["verdict"] for check in checks}


def test_a_damaged_slice_is_not_measured_until_it_is_sent_again(node, tmp_path):
    paths = pet_study().save(tmp_path / "study")
    node.configure(quiet=0.2).command("import", *paths[:-1])
    uid = pydicom.dcmread(paths[3]).SOPInstanceUID
    stored = (node.folder / "data").glob("images/*/*")
    flip(next(path for path in stored if pydicom.dcmread(path).SOPInstanceUID == uid), -201)
    node.start().send(paths[-1])
    (run,) = node.settle()
    assert (run["status"], run["reason"]["code"]) == ("waiting", "file_damaged")
    node.send(*paths)
    assert value(node.settle()[-1], "max") == pytest.approx(4, rel=1e-3)
    assert node.json("verify")["damaged"] == []


def test_verify_names_each_kind_of_file_and_the_backup_mends_them(site, tmp_path):
    site.command("backup", folder := tmp_path / "backup")
    whole, root = site.files(), site.store.root
    victims = [image_of(site, 1), *(next(root.glob(f"{s}/*/*/*.*")) for s in ("runs", "releases"))]
    victims[1] = victims[1].with_name("result.json")
    for path in victims:
        flip(path)
    image_of(site, 2).unlink()
    with pytest.raises(Failed, match="and 3 more are missing or damaged"):
        site.command("verify")
    assert verdicts(site)["files"] == "failed"
    with pytest.raises(Failed, match="has lost 4 files"):
        site.command("backup", folder)
    assert "4 mended, 0 damaged" in site.command("verify", "--mend", folder)
    assert site.files() == whole
    assert verdicts(site)["files"] == "ok"


def test_a_first_backup_takes_no_damaged_file(site, tmp_path):
    flip(path := image_of(site, 1))
    with pytest.raises(Failed, match=path.name):
        site.command("backup", tmp_path / "backup")
    copies = tmp_path.glob("backup/files/*/*")
    assert path.read_bytes() not in [copy.read_bytes() for copy in copies]


def test_a_backup_keeps_its_copy_of_a_result_that_was_never_hashed(site, tmp_path):
    site.command("backup", folder := tmp_path / "backup")
    with site.store.writing() as session:
        session.execute(delete(StoredFile))
    path = next(site.store.root.glob("releases/*/*/*.dcm"))
    good = path.read_bytes()
    path.write_bytes(good[:-1] + b"x")
    with pytest.raises(Failed, match="has lost 1 file"):
        site.command("backup", folder)
    site.command("verify", "--mend", folder)
    assert path.read_bytes() == good


def test_a_resend_mends_an_image_in_either_encoding(site):
    flip(image_of(site, 1))
    flip(image_of(site, 2))
    assert site.add(*instances(1)).count(IngestOutcome.MENDED) == 1
    for content in instances(2):
        dataset = pydicom.dcmread(BytesIO(content))
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        dataset.save_as(buffer := BytesIO())
        site.add(buffer.getvalue())
    assert "0 damaged" in site.command("verify")


def test_the_scrub_reaches_every_file_in_one_cycle(site, monkeypatch):
    flip(path := image_of(site, 3))
    turn = int(path.name[:3], 16)
    for moment, expected in ((turn + 1, 0), (turn + 16**3, 1)):
        monkeypatch.setattr(integrity.time, "time", lambda t=moment: t * integrity.SCRUB_PERIOD_S)
        integrity.scrub(site.store)
        with site.store.reading() as session:
            assert len(integrity.known_damaged(session)) == expected


def test_a_damaged_result_is_not_sent_shown_or_approved(site):
    (out := site.folder / "out").mkdir()
    with Site(site.folder, '[peers.out]\nfolder = "out"') as sending:
        run = site.run_of(1)
        objects = select(ResultObject).join(Release).where(Release.run_id == run)
        site.insert(*(Delivery(object_id=o.id, destination="out") for o in site.all(objects)))
        release = site.store.root / site.all(select(Release.folder).filter_by(run_id=run))[0]
        flip(next(release.glob("*.dcm")))
        deliver(Context(sending.config, site.store, {}, threading.Event()), "out")
    assert list(out.iterdir()) == []
    findings = site.store.root / site.all(select(Run.folder).filter_by(id=run))[0]
    flip(findings / "result.json")
    (shown,) = (each for each in lookup.list_runs(site.store) if each["id"] == run)
    assert shown["measurements"] == []
    with pytest.raises(Needs, match=r"result\.json is missing or damaged"):
        site.command("approve", run)
    assert "a new run will replace" in site.command("retry", run)


def wreck(site, table):
    """Overwrite the root page of one table, or with no table the file's header."""
    site.store.database.close()
    index = site.store.root / "index.sqlite"
    with closing(sqlite3.connect(index)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = connection.execute(query, [table]).fetchone() or [1]
    with index.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize(("table", "runs"), [("instances", 3), ("runs", 0), (None, 0)])
def test_reindex_gets_out_of_a_damaged_index(site, table, runs):
    wreck(site, table)
    assert verdicts(site)["index"] == "failed"
    with pytest.raises(Failed, match=r"is damaged.*pacsnode reindex"):
        site.command("why", "ACC-0001")
    assert "Indexed 27 files" in site.command("reindex")
    assert (site.count(Study), site.count(Run)) == (3, runs)
    assert site.store.sending_paused.exists()
    assert (verdicts(site)["index"], site.store.is_index_damaged) == ("ok", False)


def test_reindex_saves_the_tables_of_an_index_that_was_cut_short(site):
    site.store.database.close()
    index = site.store.root / "index.sqlite"
    with closing(sqlite3.connect(index)) as connection:
        connection.executescript("VACUUM; CREATE TABLE last_page (x)")
    os.truncate(index, index.stat().st_size - 4096)
    assert "Tables that are lost: none" in site.command("reindex")
    assert (site.count(Study), site.count(Run)) == (3, 3)


def test_an_empty_index_beside_stored_images_is_damaged(site):
    site.store.database.close()
    os.truncate(site.store.root / "index.sqlite", 0)
    assert verdicts(site)["index"] == "failed"
    with pytest.raises(Failed, match="its index is empty"):
        site.command("verify")
    assert "Indexed 27 files" in site.command("reindex")


def test_reindex_trusts_no_header_of_a_damaged_file(site):
    path = image_of(site, 1)
    flip(path, path.read_bytes().rindex(pydicom.dcmread(path).SOPInstanceUID.encode()) + 8)
    wreck(site, "instances")
    assert "Indexed 26 files" in site.command("reindex")
    with pytest.raises(Failed, match=path.name):
        site.command("verify")
    assert site.add(*instances(1)).count(IngestOutcome.NEW) == 1
    assert "0 damaged" in site.command("verify")
    assert site.count(Instance) == 27


def test_restore_gets_out_of_a_damaged_index(site, tmp_path):
    site.command("backup", tmp_path / "backup")
    site.add(*instances(4))
    wreck(site, "studies")
    site.command("restore", tmp_path / "backup")
    site.command("reindex")
    assert (site.count(Study), site.count(Run)) == (4, 3)


def test_a_node_with_a_damaged_index_is_not_healthy(node):
    with Site(node.folder) as site:
        site.add(*instances(1))
        wreck(site, "audit")
    node.configure().start()
    url = f"http://127.0.0.1:{node.http_port}/healthz"
    wait_for(lambda: requests.get(url).json()["status"] == "index_damaged", lambda: node.log)
    assert "pacsnode reindex" in node.log
