"""Checking an installation and its links."""

from dataclasses import asdict

import typer

from pacsnode.cli import options, show
from pacsnode.problems import UsageError

commands = typer.Typer()


@commands.command()
def doctor(json: options.Json = False, config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Check the configuration, disk, codecs, plugins and models, and call each peer."""
    from pacsnode.config import load_config

    settings, mistake = load_config(config), None
    try:
        profiles = options.load_profiles(config)[1]
    except UsageError as error:  # the rest can still be checked
        profiles, mistake = {}, error

    from pacsnode.service.doctor import Diagnosis, examine

    with show.working("Checking"):
        checks = examine(settings, profiles)
    if mistake:
        checks.append(Diagnosis("profiles", "failed", str(mistake)))
    if json:
        show.as_json({"checks": [asdict(check) for check in checks]})
    else:
        rows = ((check.subject, check.verdict, check.message) for check in checks)
        show.table(("Check", "Verdict", "Finding"), rows)
    if any(check.verdict == "failed" for check in checks):
        raise typer.Exit(1)
