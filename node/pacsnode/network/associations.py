"""Opening an association to a peer, and the socket options that pynetdicom leaves unset."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event, EventHandlerType
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext

from pacsnode.config import Peer
from pacsnode.network import fast_path, tls
from pacsnode.problems import Failed, UsageError

SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
CONNECT_S = 10
NOTHING_ACCEPTED = "nothing_accepted"
"""The reason code for a peer that answered, and took none of the presentation contexts."""


@contextmanager
def associated(
    title: str,
    peer: Peer,
    contexts: Sequence[PresentationContext],
    handlers: Sequence[EventHandlerType] = (),
    roles: Sequence[SCP_SCU_RoleSelectionNegotiation] = (),
) -> Iterator[Association]:
    """Open an association from the AE `title` for a block. Raise `Failed` if that fails."""
    entity = AE(title)
    entity.connection_timeout = min(CONNECT_S, peer.timeout_seconds)
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = peer.timeout_seconds
    rejections: list[str] = []
    try:
        secure = tls.as_client(peer) if peer.tls else None
        association = entity.associate(
            peer.host,
            peer.port or 0,
            list(contexts),
            peer.ae_title,
            ext_neg=list(roles),
            tls_args=(secure, peer.server_name or peer.host) if secure else None,
            evt_handlers=[
                *without_delays(),
                (evt.EVT_CONN_OPEN, limit_stalls, [peer.timeout_seconds]),
                (evt.EVT_PDU_RECV, _note_rejection, [rejections]),
                *handlers,
            ],
        )
    except UsageError as error:
        raise Failed(error.reason.code, error.reason.message, error.reason.action) from None
    except (OSError, UnicodeError):
        raise Failed("unknown_host", f"The host {peer.host} is not known.", "Check host.") from None
    if rejections:
        raise Failed(
            "association_rejected",
            f"{peer.ae_title} rejected the association ({rejections[0]}).",
            "Check both AE titles, and that the peer knows the node.",
        )
    if not association.is_established:
        raise _failure(association, peer, secure.failure if secure else None)
    fast_path.keep_answers_for_caller(association)
    try:
        yield association
    except BaseException:
        association.abort()  # a peer in the middle of an operation would not answer a release
        raise
    association.release()


def _note_rejection(event: Event, rejections: list[str]) -> None:
    """Record a rejection, since pynetdicom takes a quick one for a failure to connect."""
    if isinstance(event.pdu, A_ASSOCIATE_RJ):
        reason = "for an unknown reason"
        with suppress(ValueError):
            reason = event.pdu.reason_str
        rejections.append(reason)


def _failure(association: Association, peer: Peer, tls_error: OSError | None) -> Failed:
    address = f"{peer.host}:{peer.port}"
    if association.rejected_contexts and not association.accepted_contexts:
        return Failed(NOTHING_ACCEPTED, f"{peer.ae_title} accepts none of the classes offered.")
    if tls_error:
        return Failed(
            "tls_failed",
            f"TLS with {address} failed ({tls.explain(tls_error)}).",
            "Check ca, certificate and server_name, and that the port speaks TLS.",
        )
    return Failed("no_answer", f"No answer from {address}.", "Check host, port and tls.")


def _set_tcp_option(event: Event, option: int) -> None:
    transport = event.assoc.dul.socket
    if transport and transport.socket:
        with suppress(OSError):  # the peer has gone
            transport.socket.setsockopt(socket.IPPROTO_TCP, option, 1)


def without_delays() -> list[EventHandlerType]:
    """Return handlers that spare each instance a wait of 40 ms for a delayed acknowledgement."""
    handlers: list[EventHandlerType] = [(evt.EVT_CONN_OPEN, _set_tcp_option, [socket.TCP_NODELAY])]
    if hasattr(socket, "TCP_QUICKACK"):  # Linux, which forgets the option whenever it sends
        handlers.append((evt.EVT_DATA_SENT, _set_tcp_option, [socket.TCP_QUICKACK]))
    return handlers


def limit_stalls(event: Event, seconds: float) -> None:
    """Set a socket time-out, since pynetdicom's own miss a peer that stalls within a PDU."""
    transport = event.assoc.dul.socket
    if transport and transport.socket:
        transport.socket.settimeout(seconds)
