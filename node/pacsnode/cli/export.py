"""Results as a table for statistics."""

from pathlib import Path
from typing import Annotated

import typer

from pacsnode.cli import options, show
from pacsnode.problems import UsageError

commands = typer.Typer()


@commands.command()
def export(
    out: Annotated[
        Path, typer.Option(metavar="FILE", dir_okay=False, help="Ends in .csv or .parquet.")
    ] = Path("runs.csv"),
    profile: Annotated[str | None, typer.Option(help="Only this profile.")] = None,
    superseded: Annotated[bool, typer.Option("--superseded", help="Earlier runs too.")] = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Write every run's values as a table, under pseudonyms."""
    from pacsnode.store import export

    write = {".csv": export.write_csv, ".parquet": export.write_parquet}.get(out.suffix.lower())
    if write is None:
        raise UsageError("bad_option", f"{out} ends in neither .csv nor .parquet.")
    with options.opened(config) as (settings, store):
        if profile is not None:
            options.check_is_on(profile, settings.profiles)
        count = write(out, export.lines(store, profile, superseded, options.actor(by)))
    show.say(f"Wrote {show.count(count, 'row')} to {out}.")
