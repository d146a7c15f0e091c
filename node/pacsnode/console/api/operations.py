"""The queue, the peers, the disk, the schedules and the audit trail."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from pacsnode.batches import schedules
from pacsnode.console.access import Node, routes
from pacsnode.console.api import Body
from pacsnode.service import doctor
from pacsnode.store import audit, health

reading = routes("viewer", "/api", tags=["Operations"])
managing = routes("administrator", "/api", tags=["Operations"])

AUDIT_PAGE = 100


class AuditSearch(Body):
    """This query selects entries of the audit trail."""

    action: str = ""
    actor: str = ""
    study: int | None = Field(None, ge=0, lt=2**31)
    before: int | None = Field(None, ge=0, lt=2**31, description="The ID of the last entry seen.")


@reading.get("/operations")
def get_operations(node: Node) -> dict[str, Any]:
    """Describe the runs, workers, peers, deliveries, disk and schedules."""
    with node.store.reading() as session:
        runs: dict[str, dict[str, int]] = {name: {} for name in node.profiles}
        for profile, status, count in health.runs_by_state(session):
            runs.setdefault(profile, {})[status] = count
        counts = health.deliveries_by_state(session)
        settling, failing = health.studies_settling(session), health.failing_deliveries(session)
    return {
        "runs": runs,
        "broken": {name: str(p.problem) for name, p in node.profiles.items() if p.problem},
        "settling": settling,
        "workers": health.live_workers(node.store),
        "peers": [
            {
                "name": name,
                "address": _address(node, name),
                "deliveries": {state: count for to, state, count in counts if to == name},
            }
            for name in node.config.peers
        ],
        "failing_deliveries": failing,
        "is_sending_paused": node.store.sending_paused.exists(),
        "disk": health.disk(node.store) | {"floor_bytes": node.config.node.min_free_mb << 20},
        "schedules": schedules.describe(node),
    }


@managing.post("/peers/{name:path}/echo")
def echo(node: Node, name: str) -> dict[str, Any]:
    """Call a configured peer, and ask which result classes it accepts."""
    probe = doctor.probe(node.config, name)
    refuses = f" It does not accept {', '.join(probe.refused)}." if probe.refused else ""
    message = f"{name}: {probe.message}{refuses if probe.has_answered else ''}"
    return asdict(probe) | {"message": message, "is_bad": not probe.has_answered}


@managing.get("/audit")
def list_audit(node: Node, wanted: Annotated[AuditSearch, Query()]) -> dict[str, Any]:
    """List a page of the audit trail, the latest entry first."""
    entries = audit.entries(
        node.store,
        action=wanted.action or None,
        actor=wanted.actor.strip() or None,
        study_id=wanted.study,
        before_id=wanted.before,
        limit=AUDIT_PAGE,
    )
    return {"entries": entries, "actions": audit.actions(node.store)}


def _address(node: Node, name: str) -> str:
    peer = node.config.peers[name]
    port = f":{peer.port}" if peer.port else ""
    return str(peer.url or peer.folder or f"{peer.ae_title} at {peer.host}{port}")
