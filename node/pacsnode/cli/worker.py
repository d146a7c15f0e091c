"""Lending a machine to a node."""

import logging

import typer

from pacsnode.cli import options, service
from pacsnode.problems import UsageError

log = logging.getLogger(__name__)
commands = typer.Typer()


@commands.command()
def worker(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Carry out the runs of a node on PostgreSQL, until SIGTERM or Ctrl-C."""
    from pacsnode.config import load_config

    node = load_config(config).node
    if node.database_url is None:
        raise UsageError(
            "bad_config",
            f"{config}: node.database_url is missing, and a worker needs PostgreSQL.",
            "Add it. On one machine, raise node.workers and run `pacsnode serve` instead.",
        )
    if node.workers == 0:
        raise UsageError(
            "bad_config",
            f"{config}: node.workers is 0, so this worker would do nothing.",
            "Set it to the number of analyses that this machine can run at one time.",
        )
    with service.until_stopped() as stop:
        settings, profiles = options.load_profiles(config)

        from pacsnode.cli import logs
        from pacsnode.service.node import working

        logs.start(settings.node)
        if stop.is_set():
            return
        with working(settings, profiles, "worker"):
            log.info("working capacity=%d profiles=%s", node.workers, ",".join(profiles))
            stop.wait()
            log.info("stopping")
