"""Damaged instances hold up nothing in a running node."""

import random

import pydicom
import pytest
from pynetdicom import _config, build_context

from pacsnode.config import Peer
from pacsnode.network.associations import associated
from tests.bad_input import mutation
from tests.bad_input.samples import KINDS, study_with
from tests.support.studies import pet_study, value


def damaged(whole, draw):
    """The file meta stays, since the request is made from it."""
    start = 144 + int.from_bytes(whole[140:144], "little")
    places = [draw.randrange(2**30) for _ in range(3)]
    match draw.randrange(4):
        case 0:
            return whole[: draw.randrange(start + 1, len(whole))]
        case 1:
            edits = [(each, draw.choice(mutation.PIECES), True) for each in places]
            return whole[:start] + mutation.with_bytes(whole[start:], edits)
        case _:
            edits = [(each, draw.choice(mutation.ELEMENT_VALUES)) for each in places]
            return mutation.with_elements(whole, edits)


def test_every_run_ends_and_a_good_study_still_completes(tmp_path, node, monkeypatch):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)  # the bytes as they are
    node.configure('[peers.out]\nfolder = "."\n[profiles.radiomics]\nsend_to = ["out"]').start()
    peer = Peer(ae_title="PACSNODE", host="127.0.0.1", port=node.port)
    for seed in range(1, 1 + mutation.EXAMPLES // 6):
        paths, path = study_with(KINDS[seed % len(KINDS)], tmp_path / str(seed), seed)
        metas = map(pydicom.filereader.read_file_meta_info, paths[-2:])
        contexts = [build_context(e.MediaStorageSOPClassUID, e.TransferSyntaxUID) for e in metas]
        path.write_bytes(damaged(path.read_bytes(), random.Random(seed)))
        with associated("SCANNER", peer, contexts) as association:
            statuses = {association.send_c_store(each).get("Status") for each in paths}
        assert statuses <= {0x0000, 0xB007}, (seed, node.log)
        if seed % 20 == 0:
            node.settle()

    node.send(*(good := pet_study()).save(tmp_path / "good"))
    runs = node.settle()
    (last,) = (run for run in runs if run["study_uid"] == good.instances[0].StudyInstanceUID)
    assert value(last, "mean") == pytest.approx(4, rel=1e-3)
    assert {each["state"] for each in last["deliveries"]} == {"sent"}
    assert [run["reason"] for run in runs if run["status"] in ("failed", "queued", "running")] == []
    assert all(run["reason"]["message"] for run in runs if run["status"] != "complete")
    assert "Traceback" not in node.log
