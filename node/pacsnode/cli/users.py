"""Who may use the console, its API and STOW-RS."""

from typing import Annotated

import typer

from pacsnode.cli import options, show

commands = typer.Typer()
users = typer.Typer(rich_markup_mode=None)
commands.add_typer(users, name="users")

Login = Annotated[str, typer.Argument(metavar="LOGIN")]
_ROLES = "sender, viewer, reviewer or administrator."


@users.callback(invoke_without_command=True)
def _users(context: typer.Context, config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """List, add, change and remove the console's users, and issue API tokens."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"config": config}}
        return
    from pacsnode.store import accounts

    with options.opened(config, create=True) as (_, store):
        rows = [
            (user.login, user.name, user.role, user.tokens)
            for user in accounts.list_accounts(store)
        ]
    show.table(("Login", "Name", "Role", "Tokens"), rows)


@users.command()
def add(
    login: Login,
    role: Annotated[str, typer.Option(help=_ROLES)],
    name: Annotated[str | None, typer.Option(help="As approved reports will give it.")] = None,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Add a user, who then needs a password or a token."""
    from pacsnode.store import accounts

    with options.opened(config, create=True) as (_, store):
        accounts.add(store, accounts.Account(login, name or login, role), None, options.actor(by))
    show.say(f"Added {login}. Next: `pacsnode users password {login}`, or `token` for a program.")


@users.command()
def role(
    login: Login,
    role: Annotated[str, typer.Argument(metavar="ROLE", help=_ROLES)],
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Change a user's role, for their open sessions and their tokens too."""
    from pacsnode.store import accounts

    with options.opened(config) as (_, store):
        accounts.set_role(store, login, role, options.actor(by))
    show.say(f"{login} has the role {role}.")


@users.command()
def password(
    login: Login, by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG
) -> None:
    """Set a user's password, which is asked for."""
    from pacsnode.store import accounts

    with options.opened(config) as (_, store):
        given = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
        accounts.set_password(store, login, given, options.actor(by))
    show.say(f"{login} can log in with it.")


@users.command()
def token(
    login: Login,
    revoke: Annotated[bool, typer.Option("--revoke", help="End all of the user's.")] = False,
    by: options.Person = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Print a new API token with the user's role. It is shown this once."""
    from pacsnode.store import accounts

    with options.opened(config) as (_, store):
        if revoke:
            accounts.revoke_tokens(store, login, options.actor(by))
            show.say(f"{login} has no tokens now.")
        else:
            print(accounts.new_token(store, login, options.actor(by)))


@users.command()
def remove(
    login: Login, by: options.Person = None, config: options.ConfigFile = options.DEFAULT_CONFIG
) -> None:
    """Remove a user, with their sessions and tokens."""
    from pacsnode.store import accounts

    with options.opened(config) as (_, store):
        accounts.remove(store, login, options.actor(by))
    show.say(f"Removed {login}.")
