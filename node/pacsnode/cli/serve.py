"""Setting a node up, and running it."""

import logging
from importlib.resources import files

import typer

from pacsnode.cli import options, service, show
from pacsnode.problems import UsageError

log = logging.getLogger(__name__)
commands = typer.Typer()


@commands.command()
def init(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Write a configuration to start from."""
    if config.exists():
        raise UsageError("config_exists", f"{config} exists already.", "Edit it, or pass --config.")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_bytes((files("pacsnode_profiles") / "pacsnode.example.toml").read_bytes())
    show.say(f"Wrote {config}. Enter your PACS under [peers.pacs], then run `pacsnode serve`.")


@commands.command()
def serve(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Receive studies, analyse them and send the results, until SIGTERM or Ctrl-C."""
    with service.until_stopped() as stop:
        settings, profiles = options.load_profiles(config)

        import pydicom

        from pacsnode.cli import logs
        from pacsnode.console.server import serving
        from pacsnode.service.node import running
        from pacsnode.store import accounts

        # Its checks lead only to warnings that nobody sees, and take a third of a negotiation.
        pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
        logs.start(settings.node)
        if stop.is_set():
            return
        if not profiles:
            log.warning("no_profiles")
        with running(settings, profiles) as node, serving(node) as url:
            log.info(
                "listening ae_title=%s address=%s:%d profiles=%s console=%s",
                *(settings.node.ae_title, settings.node.host, node.port, ",".join(profiles), url),
            )
            if url and (secret := accounts.setup_secret(node.store)):
                show.say(f"Make the console's first administrator at {url}/login?setup={secret}")
            stop.wait()
            log.info("stopping")
