"""Users and their tokens."""

from dataclasses import asdict
from typing import Any

from fastapi import Request

from pacsnode.console.access import Node, Who, routes
from pacsnode.console.api import Body, Done
from pacsnode.console.login import check_password
from pacsnode.store import accounts

own = routes("viewer", "/api", tags=["Users"])
managing = routes("administrator", "/api/users", tags=["Users"])


class NewUser(Body):
    login: str
    name: str
    role: accounts.Role
    password: str = ""
    """Empty for a program, which has only tokens."""


class NewRole(Body):
    role: accounts.Role


class Password(Body):
    password: str


class PasswordChange(Password):
    current: str


@own.post("/password")
def change_password(request: Request, node: Node, who: Who, change: PasswordChange) -> Done:
    """Change the caller's own password, which ends their sessions."""
    check_password(request, node.store, who.login, change.current)
    accounts.set_password(node.store, who.login, change.password, who.login)
    return Done(message="Log in with the new password.", next="/login")


@managing.get("")
def list_users(node: Node) -> dict[str, Any]:
    return {"users": [asdict(each) for each in accounts.everyone(node.store)]}


@managing.post("")
def add_user(node: Node, who: Who, new: NewUser) -> Done:
    person = accounts.Account(new.login, new.name, new.role)
    accounts.add(node.store, person, new.password or None, who.login)
    return Done(message=f"Added {new.login}.")


@managing.delete("/{login}")
def remove_user(node: Node, who: Who, login: str) -> Done:
    accounts.remove(node.store, login, who.login)
    return Done(message=f"Removed {login}.")


@managing.post("/{login}/role")
def set_role(node: Node, who: Who, login: str, new: NewRole) -> Done:
    accounts.set_role(node.store, login, new.role, who.login)
    is_own = accounts.folded(login) == who.login
    return Done(message=f"{login} has the role {new.role}.", next="/" if is_own else None)


@managing.post("/{login}/password")
def set_password(node: Node, who: Who, login: str, new: Password) -> Done:
    accounts.set_password(node.store, login, new.password, who.login)
    return Done(message=f"{login} has the new password.")


@managing.post("/{login}/tokens")
def issue_token(node: Node, who: Who, login: str) -> dict[str, str]:
    token = accounts.new_token(node.store, login, who.login)
    return {"token": token, "message": f"The token of {login}, shown this once: {token}"}


@managing.delete("/{login}/tokens")
def revoke_tokens(node: Node, who: Who, login: str) -> Done:
    accounts.revoke_tokens(node.store, login, who.login)
    return Done(message=f"{login} has no tokens now.")
