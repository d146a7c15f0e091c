"""STOW-RS (PS3.18 10.5) as a way in. As with C-STORE, success means that the instance is safe."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from io import BytesIO
from pathlib import Path

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from pydicom import Dataset, dcmread

from pacsnode.console.access import Node, Who, routes
from pacsnode.console.uploads import AS_BODY, Upload
from pacsnode.imaging.writing import item
from pacsnode.network.dicomweb.multipart import MissingBoundary, read_parts
from pacsnode.network.status import OUT_OF_RESOURCES
from pacsnode.problems import Failed
from pacsnode.store.ingest.intake import Intake

log = logging.getLogger(__name__)
router = routes("sender", "/dicom-web", tags=["DICOMweb"])

_CANNOT_UNDERSTAND, _OTHER_STUDY = 0xC000, 0xC409
_CHUNK_BYTES = 2**18
_DICOM = "application/dicom"
_UIDS = "SOPClassUID", "SOPInstanceUID", "StudyInstanceUID"


@router.post("/studies", openapi_extra=AS_BODY)
@router.post("/studies/{study_uid}", openapi_extra=AS_BODY)
def store_instances(request: Request, body: Upload, node: Node, who: Who) -> JSONResponse:
    """Store the DICOM files of a multipart/related body."""
    header = Message()
    header["content-type"] = request.headers.get("content-type", "")
    boundary, kind = header.get_boundary(), str(header.get_param("type", _DICOM)).lower()
    if not boundary or (header.get_content_type(), kind) != ("multipart/related", _DICOM):
        raise HTTPException(415, 'Send multipart/related; type="application/dicom".')
    intake, stored, failed = Intake(node.store, node.config.node), list[Dataset](), list[Dataset]()
    for data in _parts(body, boundary):
        sop_class, sop_uid, study_uid = _uids(data)
        reference = item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid)
        if study_uid and request.path_params.get("study_uid", study_uid) != study_uid:
            reference.FailureReason = _OTHER_STUDY
        elif reason := _keep(intake, data, who.login):
            reference.FailureReason = reason
        (failed if "FailureReason" in reference else stored).append(reference)
    if not (stored or failed):
        raise HTTPException(400, "The body holds no instance.")
    answer = Dataset()
    answer.RetrieveURL = None
    for keyword, items in (("ReferencedSOPSequence", stored), ("FailedSOPSequence", failed)):
        if items:
            setattr(answer, keyword, items)
    status = 200 if not failed else 202 if stored else 409
    return JSONResponse(answer.to_json_dict(), status, media_type="application/dicom+json")


def _parts(body: Path, boundary: str) -> Iterator[bytes]:
    """Yield one instance at a time, since a body may be larger than the memory."""
    if not body.stat().st_size:
        return
    try:
        with body.open("rb") as file:
            yield from read_parts(iter(lambda: file.read(_CHUNK_BYTES), b""), boundary.encode())
    except MissingBoundary:
        raise HTTPException(400, "The body lacks the boundary that Content-Type names.") from None
    except EOFError:
        raise HTTPException(400, "The multipart body is cut short.") from None
    except ValueError:
        raise HTTPException(400, "The boundary or a part's header is not valid MIME.") from None


def _uids(data: bytes) -> list[str]:
    with suppress(Exception):  # the intake says what is wrong with it
        header = dcmread(
            BytesIO(data), stop_before_pixels=True, force=True, specific_tags=list(_UIDS)
        )
        return [str(header.get(keyword, "")) for keyword in _UIDS]
    return [""] * len(_UIDS)


def _keep(intake: Intake, data: bytes, sender: str) -> int | None:
    """Store an instance, and return the DICOM failure reason if there is one."""
    try:
        return _CANNOT_UNDERSTAND if intake.add(data, sender).reason else None
    except Failed as failure:
        log.error("store_refused reason=%s peer=%r", failure.reason.code, sender)
        return OUT_OF_RESOURCES
