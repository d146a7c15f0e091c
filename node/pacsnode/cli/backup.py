"""Copying a node's data, and getting it back."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pacsnode.cli import options, show
from pacsnode.problems import Failed

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="FOLDER", file_okay=False)]
_NAMED = 20


@commands.command()
def backup(
    folder: Folder,
    check: Annotated[bool, typer.Option("--check", help="Only read the backup through.")] = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Copy the node's data to a folder, or bring that copy up to date. The node may be running."""
    from pacsnode.store import backup

    if check:
        if damaged := backup.damaged(folder, partial(show.track, doing="Reading")):
            action = "Delete them, and the next backup copies them again."
            raise _lacking("bad_backup", "The backup has lost", [*map(str, damaged)], action)
        show.say(f"The backup in {folder} is whole.")
        return
    os.umask(0o077)
    with options.opened(config) as (_, store):
        tally = backup.back_up(
            store, folder, options.actor(by), partial(show.track, doing="Copying")
        )
    show.say(
        f"{folder} holds the index and {show.count(tally.files, 'file')}, {tally.copied:,} new."
    )
    if tally.lacking:
        action = "The backup keeps any earlier copy of them. Check the node's disk."
        raise _lacking("files_missing", "The data directory has lost", tally.lacking, action)


@commands.command()
def restore(
    folder: Folder, by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG
) -> None:
    """Fill an empty data directory from a backup. Sending is paused until `resume`."""
    from pacsnode.store.restore import pending_deliveries, restore

    os.umask(0o077)
    with options.opened(config, create=True) as (_, store):
        tally = restore(store, folder, options.actor(by), partial(show.track, doing="Copying"))
        show.say(f"Restored the index and {show.count(tally.copied, 'file')} to {store.root}.")
        for destination, number in pending_deliveries(store).items():
            show.say(f"Unsent to {destination} at that time: {show.count(number, 'object')}.")
    show.say("Sending is paused. Check `pacsnode runs`, then run `pacsnode resume`.")
    if tally.lacking:
        action = "All else is restored. Send the studies again that lack images."
        raise _lacking("bad_backup", "The backup has lost", tally.lacking, action)


def _lacking(code: str, who: str, paths: list[str], action: str) -> Failed:
    names = show.some(paths, _NAMED)
    return Failed(code, f"{who} {show.count(len(paths), 'file')}: {names}.", action)


@commands.command()
def resume(by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Let a restored node send results again."""
    from pacsnode.store.restore import resume_sending

    with options.opened(config) as (_, store):
        was_paused = resume_sending(store, options.actor(by))
    show.say("A running node now sends what is due." if was_paused else "Sending was not paused.")


@commands.command()
def reindex(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Rebuild the image catalogue from the stored files. It starts no runs."""
    from pacsnode.store.rebuild import rebuild_catalogue

    with options.opened(config) as (_, store):
        result = rebuild_catalogue(store, lambda paths: show.track(paths, "Reading"))
    for path, reason in result.damaged.items():
        show.warn(f"{path}: {reason}")
    show.say(f"Indexed {show.count(result.indexed, 'file')}.")
