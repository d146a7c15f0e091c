"""Looking at schedules and batches."""

from typing import Annotated

import typer

from pacsnode.cli import options, show
from pacsnode.cli.batches import printing
from pacsnode.problems import UsageError

commands = typer.Typer()


@commands.command()
def batches(
    number: Annotated[int | None, typer.Argument(metavar="BATCH")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop what has not begun.")] = False,
    json: options.Json = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """List schedules and batches, or show which values one batch moved."""
    from pacsnode.batches import create, outcomes, schedules

    if cancel and number is None:
        raise UsageError("bad_option", "--cancel needs the number of a batch.")
    with options.opened(config, create=True) as (settings, store):
        if cancel and number is not None:
            with store.writing() as session:
                create.cancel(session, number, options.person(by))
        with store.reading() as session:
            if number is None:
                timetable = schedules.timetable(session, settings)
                printing.listing(timetable, outcomes.latest(session, show.ROWS), json)
            else:
                batch = create.find(session, number)
                printing.report(outcomes.report(store, session, batch), json)
