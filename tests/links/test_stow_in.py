"""STOW-RS as a way in, from Orthanc and dicomweb-client."""

import socket
from io import BytesIO
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pydicom
import pytest
import requests
from dicomweb_client.web import DICOMwebClient

from pacsnode.console.server import serving
from pacsnode.store import accounts
from tests.support.studies import ct_study
from tests.support.tools import free_port, wait_for

MULTIPART = 'multipart/related; type="application/dicom"; boundary=b'


@pytest.fixture
def door(site):
    """A session with a sender's token, and the service's `url`."""
    accounts.add(site.store, accounts.Account("pacs", "pacs", "sender"), None, "test")
    site.configure(console={"port": free_port()})
    with serving(site.context) as url, requests.Session() as http:
        http.trust_env, http.url = False, f"{url}/dicom-web"
        http.token = accounts.new_token(site.store, "pacs", "test")
        http.headers["Authorization"] = f"Bearer {http.token}"
        yield http


def stored(site):
    return {pydicom.dcmread(path).SOPInstanceUID for path in site.store.root.glob("images/*/*")}


def encoded(dataset):
    dataset.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


def body_of(*files):
    parts = (b"--b\r\nContent-Type: application/dicom\r\n\r\n" + each + b"\r\n" for each in files)
    return b"".join(parts) + b"--b--\r\n"


def post(door, body, kind=MULTIPART, path=""):
    return door.post(f"{door.url}/studies{path}", body, headers={"Content-Type": kind})


def reasons(response):
    answer = pydicom.Dataset.from_json(response.json())
    return response.status_code, [each.FailureReason for each in answer.FailedSOPSequence]


@pytest.mark.parametrize("chunk_size", [1000, 10**6], ids=["chunked", "whole"])
def test_from_dicomweb_client(site, door, chunk_size, tmp_path):
    instances = [pydicom.dcmread(path) for path in ct_study().save(tmp_path / "study")]
    client = DICOMwebClient(door.url, door, chunk_size=chunk_size)
    answer = client.store_instances(instances, instances[0].StudyInstanceUID)
    listed = {each.ReferencedSOPInstanceUID for each in answer.ReferencedSOPSequence}
    assert listed == stored(site) == {each.SOPInstanceUID for each in instances}


def test_from_orthanc_with_the_token_as_its_password(site, door, pacs, seeds, tmp_path):
    study = ct_study(next(seeds))
    order = {"Resources": [pacs.upload(study.save(tmp_path / "study"))[0]["ParentStudy"]]}

    def send(password):
        server = {"Url": f"{door.url}/", "Username": "pacs", "Password": password}
        door.put(f"{pacs.url}/servers/node", json=server, auth=("", "")).raise_for_status()
        return pacs.call("/dicom-web/servers/node/stow", order)

    with pytest.raises(HTTPError):
        send("wrong")
    assert stored(site) == set()
    send(door.token)
    assert stored(site) == {each.SOPInstanceUID for each in study.instances}


def test_each_instance_has_its_own_answer(site, door):
    own, foreign = ct_study(0).instances[0], ct_study(1).instances[0]
    body = body_of(encoded(own), encoded(foreign), encoded(own)[:-40], b"not DICOM")
    answer = post(door, body, path=f"/{own.StudyInstanceUID}")
    assert reasons(answer) == (202, [0xC409, 0xC000, 0xC000])
    assert stored(site) == {own.SOPInstanceUID}
    assert reasons(post(door, body_of(b"not DICOM"))) == (409, [0xC000])


def test_what_is_not_a_whole_request_is_no_success(site, door):
    body = body_of(encoded(ct_study().instances[0]))
    assert post(door, body, "application/dicom").status_code == 415
    assert post(door, body[:-200]).status_code == 400
    assert post(door, b"").status_code == post(door, b"--b--").status_code == 400
    assert post(door, b"x--").status_code == post(door, b"no boundary").status_code == 400
    assert "not valid MIME" in post(door, body.replace(b"Content-Type:", b"no header")).text
    door.headers.pop("Authorization")
    assert post(door, body).status_code == 401
    assert stored(site) == set()


def test_the_header_may_be_written_in_any_allowed_way(site, door):
    dataset = ct_study().instances[0]
    body = b"preamble\r\n--b \r\n\r\n" + encoded(dataset) + b"\r\n--b--"
    kind = 'Multipart/Related; boundary="b"; TYPE=Application/DICOM'
    assert post(door, body, kind).status_code == 200
    assert stored(site) == {dataset.SOPInstanceUID}


def test_a_sender_that_hangs_up_leaves_nothing_behind(site, door):
    body, address = body_of(encoded(ct_study().instances[0])), urlsplit(door.url)
    head = (
        f"POST /dicom-web/studies HTTP/1.1\r\nHost: {address.netloc}\r\n"
        f"Authorization: Bearer {door.token}\r\n"
        f"Content-Type: {MULTIPART}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection((address.hostname, address.port)) as line:
        line.sendall(head.encode() + body[:500])
        wait_for(lambda: any(site.store.scratch.iterdir()), "the upload to start")
    wait_for(lambda: not any(site.store.scratch.iterdir()), "the upload to be cleared away")
    assert stored(site) == set()
    assert post(door, body).status_code == 200
