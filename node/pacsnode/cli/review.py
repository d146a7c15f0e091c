"""A person's decisions: on a result, on a failure, on a series."""

import os
from typing import Annotated

import typer

from pacsnode.cli import options, show
from pacsnode.problems import UsageError

commands = typer.Typer()

RunId = Annotated[int, typer.Argument(metavar="RUN", help="As `pacsnode runs` lists it.")]


@commands.command()
def approve(
    run: RunId, by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG
) -> None:
    """Verify a result in your name, and release it."""
    os.umask(0o077)
    options.warm_up()
    from pacsnode.review import decisions

    name = options.person(by)
    with options.opened(config) as (settings, store):
        onward = decisions.approve(settings, store, run, name)
    show.say(f"{name} approved run {run}. {onward}")


@commands.command()
def reject(
    run: RunId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")] = "",
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Turn a result down, so that it is not sent."""
    from pacsnode.review import decisions

    with options.opened(config) as (_, store):
        sent = decisions.reject(store, run, options.person(by), reason)
    show.say(f"Run {run} is rejected.")
    if sent:
        show.warn(f"{show.count(sent, 'object')} had been sent. Remove them in the PACS.")


@commands.command()
def retry(
    run: RunId, by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG
) -> None:
    """Try a failed, refused or waiting run again, or send what a PACS did not take."""
    from pacsnode.review import decisions

    with options.opened(config) as (settings, store):
        show.say(decisions.retry(settings, store, run, options.actor(by)))


@commands.command()
def choose(
    name: Annotated[str, typer.Argument(metavar="ACCESSION_OR_UID")],
    role: options.Roles = None,
    use: options.Uses = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="SERIES_UID", help="Treat a series as never sent.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Drop the earlier choices.")] = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Set a series' role, or choose between tied series. The choice is stored with the study."""
    roles, uses = options.pairs(role, "--role"), options.pairs(use, "--use")
    if not (roles or uses or ignore or forget):
        raise UsageError(
            "bad_option", "There is no choice.", "Give --role, --use, --ignore or --forget."
        )
    profiles = options.load_profiles(config)[1].values() if uses else ()

    from pacsnode.review import decisions

    with options.opened(config) as (_, store):
        decisions.choose(
            store, name, roles, uses, profiles, ignore or (), forget, by=options.actor(by)
        )
    show.say("The choice is stored, and the study will be matched again.")
