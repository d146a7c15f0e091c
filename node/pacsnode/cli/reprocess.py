"""Analysing stored studies again, pulling studies from a PACS, and the batches that this makes."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from pacsnode.cli import following, options, show, show_batches
from pacsnode.problems import UsageError

if TYPE_CHECKING:
    from pacsnode.config import Config, Table
    from pacsnode.pipeline.profiles import Profile

commands = typer.Typer()

T = TypeVar("T", bound="Table")

Profiles = Annotated[
    list[str] | None,
    typer.Option("--profile", metavar="NAME", help="Only this profile. Repeatable."),
]
Since = Annotated[str | None, typer.Option(metavar="DATE", help="The first study date.")]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="The last study date.")]
LastDays = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Today and the N days before it.")
]
AccessionList = Annotated[
    Path | None,
    typer.Option(
        "--accessions",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A text, CSV or XLSX list of accession numbers.",
    ),
]
Source = Annotated[
    str | None, typer.Option(metavar="PEER", help="Where to fetch from, if several peers could.")
]
Rate = Annotated[
    float | None,
    typer.Option("--studies-per-minute", metavar="N", help="How fast to fetch. By default 30."),
]
Send = Annotated[bool, typer.Option("--send", help="Deliver the new results.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Leave it to the node, and return.")]


@commands.command()
def reprocess(
    names: Annotated[list[str] | None, typer.Argument(metavar="[ACCESSION_OR_UID]...")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(help="stale (the default), failed, never or unsent. Repeatable."),
    ] = None,
    profile: Profiles = None,
    since: Since = None,
    until: Until = None,
    last_days: LastDays = None,
    accessions: AccessionList = None,
    send: Send = False,
    source: Source = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    json: options.Json = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Analyse stored studies again, and show which values moved."""
    settings, profiles = options.load_profiles(config)

    from pacsnode.config import suggest
    from pacsnode.config.schedules import Pull, State
    from pacsnode.pipeline.batches import asking, candidates, outcomes
    from pacsnode.pipeline.batches.accession_lists import read_accessions
    from pacsnode.store.queries import find_studies

    for each in state or []:
        if each not in list(State):
            raise UsageError("bad_option", f"{each} is not a state.", suggest(each, [*State]))
    states = [State(each) for each in state or [State.STALE]]
    if State.UNSENT in states and not (send or dry_run):
        raise UsageError("bad_option", "--state unsent has no effect without --send.")
    days, pull = _days(since, until, last_days), _table(Pull, studies_per_minute=rate)
    chosen = _chosen(settings, profiles, profile, send)
    wanted = [*(names or []), *(read_accessions(accessions) if accessions else [])]
    source = source and _source(settings, source)
    with options.opened(config) as (_, store):
        with store.reading() as session:
            ids = {study.id for name in wanted for study in find_studies(session, name)}
            selection = candidates.Selection(states, *days, ids or None)
            causes = candidates.find(session, chosen, selection)
            if dry_run or not causes:
                show_batches.plan(outcomes.planned(session, causes), causes, states, send, json)
                return
        request = asking.Request(
            by=options.person(by),
            profiles=chosen,
            states=states,
            send=send,
            source=source,
            studies_per_minute=pull.studies_per_minute,
        )
        with store.writing() as session:
            batch = asking.create(session, request, causes)
        following.follow(settings, profiles, store, batch, not no_wait, json)


@commands.command()
def retrieve(
    numbers: Annotated[list[str] | None, typer.Argument(metavar="[ACCESSION]...")] = None,
    accessions: AccessionList = None,
    uid: Annotated[
        list[str] | None, typer.Option(metavar="STUDY_UID", help="One study. Repeatable.")
    ] = None,
    patient_id: Annotated[str | None, typer.Option(metavar="ID")] = None,
    since: Since = None,
    until: Until = None,
    last_days: LastDays = None,
    modality: Annotated[str, typer.Option(metavar="CODE", help="Such as PT.")] = "",
    description: Annotated[
        str, typer.Option(metavar="TEXT", help="A part of the study's description.")
    ] = "",
    profile: Profiles = None,
    send: Send = False,
    source: Source = None,
    rate: Rate = None,
    accept_partial: Annotated[
        bool, typer.Option("--accept-partial", help="Analyse a study that will not come whole.")
    ] = False,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    json: options.Json = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Fetch studies from a PACS, by a query or by accession number, and analyse them."""
    from dataclasses import replace

    from pacsnode.config import load_config
    from pacsnode.config.schedules import Pull
    from pacsnode.network.query import Query
    from pacsnode.pipeline.batches.accession_lists import checked, checked_uid, read_accessions

    source, days = _source(load_config(config), source), _days(since, until, last_days)
    pull = _table(Pull, modality=modality.upper(), description=description, studies_per_minute=rate)
    patient = "" if patient_id is None else checked(patient_id, "--patient-id")
    common = Query(*days, patient_id=patient, modality=pull.modality, description=pull.description)
    listed = [checked(each, "The accession number") for each in numbers or []]
    listed += read_accessions(accessions) if accessions else []
    queries = [replace(common, accession=each) for each in dict.fromkeys(listed)]
    queries += [replace(common, uid=checked_uid(each)) for each in uid or []]
    if not (queries or patient or common.since):
        action = (
            "Give accession numbers, --accessions, --uid, --patient-id, --since or --last-days."
        )
        raise UsageError("bad_option", "That would fetch the whole archive.", action)
    if dry_run:
        from pacsnode.pipeline.batches.retrieval import preview

        with options.opened(config, create=True) as (settings, store):
            show_batches.offer(preview(settings, store, source, queries or [common]), json)
        return
    settings, profiles = options.load_profiles(config)

    from pacsnode.pipeline.batches import asking

    request = asking.Request(
        by=options.person(by),
        profiles=_chosen(settings, profiles, profile, send),
        send=send,
        source=source,
        studies_per_minute=pull.studies_per_minute,
        accept_partial=accept_partial,
    )
    with options.opened(config, create=True) as (_, store):
        with store.writing() as session:
            batch = asking.create(session, request, {}, queries or [common])
        following.follow(settings, profiles, store, batch, not no_wait, json)


@commands.command("batches")
def list_batches(
    number: Annotated[int | None, typer.Argument(metavar="[BATCH]")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop what has not begun.")] = False,
    json: options.Json = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """List schedules and batches, or show which values one batch moved."""
    from pacsnode.pipeline.batches import asking, outcomes, schedules

    if cancel and number is None:
        raise UsageError("bad_option", "--cancel needs the number of a batch.")
    with options.opened(config, create=True) as (settings, store):
        if cancel and number is not None:
            with store.writing() as session:
                asking.cancel(session, number, options.person(by))
        with store.reading() as session:
            if number is None:
                timetable = schedules.timetable(session, settings)
                show_batches.listing(timetable, outcomes.latest(session, show_batches.ROWS), json)
            else:
                batch = asking.find(session, number)
                show_batches.report(outcomes.report(store, session, batch), json)


def _table(model: type[T], **given: Any) -> T:
    from pacsnode.config import validate

    return validate(model, {k: v for k, v in given.items() if v is not None}, "Bad option")


def _days(
    since: str | None, until: str | None, last: int | None
) -> tuple[date | None, date | None]:
    from pacsnode.config.schedules import Dates

    dates = _table(Dates, since=since, until=until, last_days=last)
    return dates.first_day(date.today()), dates.until


def _source(config: "Config", name: str | None) -> str:
    from pacsnode.config.schedules import source_named

    try:
        return source_named(config.peers, name)
    except ValueError as error:
        raise UsageError("bad_option", f"--source: {error}.") from None


def _chosen(
    config: "Config", profiles: Mapping[str, "Profile"], names: list[str] | None, send: bool
) -> list["Profile"]:
    from pacsnode.config import suggest

    for name in names or []:
        if name not in profiles:
            hint = suggest(name, list(profiles))
            raise UsageError("no_such_profile", f"No profile {name} is switched on.", hint)
    chosen = [profiles[name] for name in dict.fromkeys(names or profiles)]
    for each in chosen:
        if each.problem:
            show.warn(f"{each.name}: {each.problem}")
    if send and not any(config.destinations(each.name) for each in chosen):
        raise UsageError("bad_option", "--send has nowhere to send.", "Give the profile a send_to.")
    return chosen
