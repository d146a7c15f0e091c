"""Storing a person's choice of a series' role, of one of tied series, or of series to ignore."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import select

from pacsnode.matching.choices import resolve_roles, resolve_uses
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import UsageError
from pacsnode.store import Store, audit, queues
from pacsnode.store.deletion import images
from pacsnode.store.index.tables import Instance
from pacsnode.store.lookup import find_study


def choose(
    store: Store,
    study_name: str,
    roles: Mapping[str, str],
    uses: Mapping[str, str],
    profiles: Iterable[Profile],
    ignore: Collection[str] = (),
    forget: bool = False,
    *,
    by: str,
) -> None:
    """Add to a study's choices, or with `forget` replace them, and have it matched again."""
    with store.writing() as session:
        study = find_study(session, study_name)
        if not study.overview and (roles or uses):
            raise UsageError(
                "not_matched",
                "The study has not been matched yet, so its stacks are not known.",
                "Wait for that, or ask for it with --forget.",
            )
        earlier, set_now = {} if forget else study.choices, resolve_roles(study.overview, roles)
        # A role and a use can be given together, so the use goes by the role that is set now.
        stacks = [
            stack | {"role": set_now.get(stack["id"], stack["role"])}
            for stack in study.overview.get("stacks", [])
        ]
        used_now = resolve_uses(study.overview | {"stacks": stacks}, uses, profiles)
        for uid in ignore:
            if not session.scalar(select(Instance.id).filter_by(study_id=study.id, series_uid=uid)):
                hint = "Give a Series Instance UID, as `pacsnode why --json` shows it."
                raise UsageError("bad_choice", f"The study has no series {uid}.", hint)
        study.choices = {
            "ignored": sorted({*earlier.get("ignored", []), *ignore}),
            "roles": earlier.get("roles", {}) | set_now,
            "uses": earlier.get("uses", {}) | used_now,
        }
        counts = {kind: len(chosen) for kind, chosen in study.choices.items()}
        audit.record(session, "choice_made", by, study, **counts)
        queues.study_changed(session, study)
        images.clear_if_whole(store, session, study)  # what it lacked may now be ignored
