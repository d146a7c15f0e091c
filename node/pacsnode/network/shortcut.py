"""A quicker way through pynetdicom for the C-STORE requests of an accepted association.

pynetdicom reads 4 kB at a time, hands each message between two threads that poll, and builds
several data sets for it. Here a plain request is answered in the thread that reads it. Negotiation,
the state machine, time-outs and every other message, odd requests included, stay with pynetdicom.

This replaces parts that are not public, which is why pynetdicom's version is pinned.
"""

import queue
import re
import select
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from ssl import SSLSocket
from typing import Any, cast

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dul import DULServiceProvider
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.transport import AssociationSocket

Keep = Callable[[bytes], tuple[int, str]]
"""Takes a file's bytes, and gives the status and the error comment of the answer."""

_DATA_PDU = 0x04
# PS3.8 E.2: the first byte of a fragment.
_IS_COMMAND, _IS_LAST, _LAST_COMMAND = 0b01, 0b10, b"\x03"
# PS3.7 E.1: elements of group 0000, and their values.
_SOP_CLASS, _COMMAND, _MESSAGE_ID, _ANSWERED_ID, _PRIORITY = 0x002, 0x100, 0x110, 0x120, 0x700
_DATA_SET_TYPE, _STATUS, _COMMENT, _SOP_INSTANCE = 0x800, 0x900, 0x902, 0x1000
_STORE_REQUEST, _STORE_RESPONSE, _NO_DATA_SET = b"\x01\x00", b"\x01\x80", b"\x01\x01"

_PLAIN_UID = re.compile(rb"[\d.]{1,64}")
_MOST_ANSWER_BYTES = 512
_READ_BYTES = 2**18
_SOCKET_WAIT_S = 0.001  # pynetdicom's own pause, after which it looks for something to send
_MESSAGE_WAIT_S = 0.1


def install(association: Association, keep: Keep) -> None:
    """Call it on EVT_CONN_OPEN, before the association's threads start."""
    association.dimse = messages = _Messages(association, keep)
    association.bind(evt.EVT_FSM_TRANSITION, messages.wake_unless_transferring)
    association.dul.socket.__class__ = _Socket
    association.dul._read_pdu_data = messages.read_pdus  # type: ignore[method-assign]
    association.dul._run_loop_delay = 0  # it waits on the socket instead


def keep_answers_for_caller(association: Association) -> None:
    """For an association that the node has requested.

    pynetdicom may take its idle thread for paused when it is not. That thread then drops a quick
    answer as unexpected, and the caller waits out its time-out. The requests that may come, C-STORE
    within a C-GET and N-EVENT-REPORT, are served by other threads.
    """
    association.dimse.__class__ = _Answers


class _Answers(DIMSEServiceProvider):
    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


class _Socket(AssociationSocket):
    """Reads ahead, as every call to the system also hands the interpreter to another thread."""

    _unread = memoryview(b"")

    @property
    def ready(self) -> bool:
        if self.socket is None or not self._is_connected:
            time.sleep(_SOCKET_WAIT_S)
            return False
        if self._unread or (isinstance(self.socket, SSLSocket) and self.socket.pending()):
            return True
        try:
            return bool(select.select([self.socket], [], [], _SOCKET_WAIT_S)[0])
        except (OSError, ValueError, TypeError):  # another thread has just closed it
            return super().ready

    def peek(self, count: int) -> memoryview:
        """Fewer if the connection ends first."""
        chunks: list[bytes | memoryview] = [self._unread] if self._unread else []
        missing = count - len(self._unread)
        if missing > 0:
            while missing > 0 and self.socket and (chunk := self.socket.recv(_READ_BYTES)):
                chunks.append(chunk)
                missing -= len(chunk)
            self._unread = memoryview(b"".join(chunks))
        return self._unread[:count]

    def skip(self, count: int) -> None:
        self._unread = self._unread[count:]

    def recv(self, nr_bytes: int) -> bytearray:
        data = bytearray(self.peek(nr_bytes))
        self.skip(nr_bytes)
        return data


@dataclass(frozen=True)
class _Request:
    context_id: int
    message_id: bytes
    sop_class: bytes
    sop_instance: bytes
    pieces: list[bytes | memoryview]
    """The file so far."""


class _Messages(DIMSEServiceProvider):
    def __init__(self, association: Association, keep: Keep) -> None:
        super().__init__(association)
        self._keep = keep
        self._request: _Request | None = None

    @cached_property
    def _storage_classes(self) -> set[str]:
        negotiated = self.assoc.acceptor.accepted_common_extended.items()
        return {uid for uid, (service, _) in negotiated if service == StorageServiceClass.uid}

    def get_msg(self, block: bool = False) -> Any:
        """The association's other thread would ask a thousand times a second."""
        try:
            return self.msg_queue.get(timeout=self.dimse_timeout if block else _MESSAGE_WAIT_S)
        except queue.Empty:
            return None, None

    def wake_unless_transferring(self, event: Event) -> None:
        """That thread also sees to a release or an abort."""
        if event.next_state != "Sta6":
            self._request = None
            self.msg_queue.put((None, None))

    def read_pdus(self) -> None:
        """In place of pynetdicom's reading of one PDU, to which it leaves all but sound data."""
        dul, socket = self.dul, cast(_Socket, self.dul.socket)
        while dul.state_machine.current_state == "Sta6" and dul.event_queue.empty():
            try:
                items = _take_data_pdu(socket)
            except OSError:
                dul.event_queue.put("Evt17")  # PS3.8 9.2: the connection has closed
                return
            if not items:
                break
            dul._idle_timer.restart()
            for context_id, fragment in items:
                self._receive(context_id, fragment)
            has_other_work = dul._kill_thread or dul.to_provider_queue.qsize()
            if has_other_work or not socket.ready:
                return
        DULServiceProvider._read_pdu_data(dul)

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            self._receive(context_id, memoryview(fragment))

    def _receive(self, context_id: int, fragment: memoryview) -> None:
        if self._request:
            self._continue(self._request, fragment)
        elif request := self._plain_request(context_id, bytes(fragment)):
            self._request = request
        else:
            other = P_DATA()
            other.presentation_data_value_list.append((context_id, bytes(fragment)))
            super().receive_primitive(other)

    def _plain_request(self, context_id: int, fragment: bytes) -> _Request | None:
        context = self.assoc._accepted_cx.get(context_id)
        if self.message or not context or fragment[:1] != _LAST_COMMAND:
            return None
        command = _decode(fragment[1:])
        sop_class = command.get(_SOP_CLASS, b"").rstrip(b"\0")
        sop_instance = command.get(_SOP_INSTANCE, b"").rstrip(b"\0")
        if (
            command.get(_COMMAND) != _STORE_REQUEST
            or any(len(command.get(n, b"")) != 2 for n in (_MESSAGE_ID, _PRIORITY, _DATA_SET_TYPE))
            or command[_DATA_SET_TYPE] == _NO_DATA_SET
            or not _PLAIN_UID.fullmatch(sop_instance)
            or sop_class.decode("latin-1") not in self._storage_classes
            or 0 < self.maximum_pdu_size < _MOST_ANSWER_BYTES
        ):
            return None
        header = _file_header(sop_class, sop_instance, context.transfer_syntax[0].encode())
        return _Request(context_id, command[_MESSAGE_ID], sop_class, sop_instance, [header])

    def _continue(self, request: _Request, fragment: memoryview) -> None:
        if not fragment or fragment[0] & _IS_COMMAND:  # no data, where only data may come
            self._request = None
            self.dul.event_queue.put("Evt19")  # PS3.8 9.2: invalid PDU, which aborts
            return
        request.pieces.append(fragment[1:])
        if fragment[0] & _IS_LAST:
            self._request, data = None, b"".join(request.pieces)
            request.pieces.clear()
            answer = _answer(request, *self._keep(data))
            if self.dul.socket:
                self.dul.socket.send(answer)


def _take_data_pdu(socket: _Socket) -> list[tuple[int, memoryview]]:
    """Each fragment with its context, if a well-formed P-DATA-TF (PS3.8 9.3.5) comes next."""
    if len(head := socket.peek(6)) < 6 or head[0] != _DATA_PDU:
        return []
    end = 6 + int.from_bytes(head[2:])
    pdu, items, at = socket.peek(end), [], 6
    while at + 6 <= len(pdu) and (length := int.from_bytes(pdu[at : at + 4])) >= 2:
        items.append((pdu[at + 4], pdu[at + 5 : (at := at + 4 + length)]))
    if not (items and at == end == len(pdu)):
        return []
    socket.skip(end)
    return items


def _decode(command: bytes) -> dict[int, bytes]:
    """Values by element number, or none if the command set is malformed."""
    values, at = {}, 0
    while at + 8 <= len(command):
        group, element, length = struct.unpack_from("<HHI", command, at)
        if group:
            return {}
        values[element] = command[at + 8 : (at := at + 8 + length)]
    return values if at == len(command) else {}


def _even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)


def _file_header(sop_class: bytes, sop_instance: bytes, syntax: bytes) -> bytes:
    """PS3.10 7.1, byte for byte as pynetdicom writes it."""
    meta = struct.pack("<HH2sHI2s", 2, 0x01, b"OB", 0, 2, b"\0\1") + b"".join(
        struct.pack("<HH2sH", 2, element, vr, len(value)) + value
        for element, vr, value in (
            (0x02, b"UI", _even(sop_class)),
            (0x03, b"UI", _even(sop_instance)),
            (0x10, b"UI", _even(syntax)),
            (0x12, b"UI", _even(PYNETDICOM_IMPLEMENTATION_UID.encode())),
            (0x13, b"SH", _even(PYNETDICOM_IMPLEMENTATION_VERSION.encode(), b" ")),
        )
    )
    return struct.pack("<128x4sHH2sHI", b"DICM", 2, 0, b"UL", 4, len(meta)) + meta


def _answer(request: _Request, status: int, comment: str) -> bytes:
    """A C-STORE-RSP (PS3.7 9.3.1.2) in one P-DATA-TF PDU (PS3.8 9.3.5)."""
    elements = b"".join(
        struct.pack("<HHI", 0, element, len(value)) + value
        for element, value in (
            (_SOP_CLASS, _even(request.sop_class)),
            (_COMMAND, _STORE_RESPONSE),
            (_ANSWERED_ID, request.message_id),
            (_DATA_SET_TYPE, _NO_DATA_SET),
            (_STATUS, struct.pack("<H", status)),
            (_COMMENT, _even(comment.encode(), b" ")),
            (_SOP_INSTANCE, _even(request.sop_instance)),
        )
        if value
    )
    fragment = _LAST_COMMAND + struct.pack("<HHII", 0, 0, 4, len(elements)) + elements
    size = len(fragment) + 1
    return struct.pack(">BxIIB", _DATA_PDU, size + 4, size, request.context_id) + fragment
