"""Connections to PostgreSQL that notice a lost peer and keep patients out of their errors."""

import json
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext

from pacsnode.config import NodeSettings
from pacsnode.problems import UsageError

_OLDEST_SERVER = 14  # for idle_session_timeout
_FLOAT = "$float"


def database_url(settings: NodeSettings) -> URL:
    """With its password, which `str` hides. Without one, libpq looks for PGPASSWORD."""
    assert settings.database_url is not None
    url = make_url(settings.database_url.get_secret_value()).set(drivername="postgresql+psycopg")
    password = settings.database_password() or url.password or url.query.get("password")
    return url.difference_update_query(["password"]).set(
        password=str(password) if password else None
    )


def postgres_engine(url: URL, timeout_s: float, ends_when: str = "", **options: Any) -> Engine:
    """`ends_when` names a setting by which the server ends a session that is idle for so long."""
    timeout_ms = round(timeout_s * 1000)
    client = {
        "application_name": "pacsnode",
        "client_encoding": "UTF8",
        "connect_timeout": 30,
        "keepalives_idle": 10,
        "keepalives_interval": 10,
        "tcp_user_timeout": 60_000,
    }
    server: dict[str, object] = {"synchronous_commit": "on", "tcp_keepalives_idle": 60}
    if ends_when:
        server[ends_when] = timeout_ms
    engine = create_engine(
        url,
        connect_args={key: value for key, value in client.items() if key not in url.query},
        hide_parameters=True,
        max_overflow=-1,
        pool_pre_ping=True,
        json_serializer=_to_json,
        json_deserializer=_from_json,
        **options,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: psycopg.Connection, _record: object) -> None:
        _check_server(connection.info)
        for name, value in server.items():
            connection.execute("SELECT set_config(%s, %s, false)", (name, str(value)))
        connection.commit()

    event.listen(engine, "before_cursor_execute", _replace_nul, retval=True, named=True)
    event.listen(engine, "handle_error", _drop_detail)
    return engine


def _check_server(info: psycopg.ConnectionInfo) -> None:
    version, encoding = info.server_version // 10_000, info.parameter_status("server_encoding")
    if version < _OLDEST_SERVER or encoding != "UTF8":
        raise UsageError(
            "bad_config",
            f"node.database_url names a database in {encoding} on PostgreSQL {version}.",
            f"Create one with ENCODING 'UTF8', on PostgreSQL {_OLDEST_SERVER} or later.",
        )


def _replace_nul(statement: str, parameters: Any, **_: object) -> tuple[str, Any]:
    """Headers can hold NUL, and PostgreSQL's text cannot. Dropping it could make two IDs one."""

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(clean, value))
        return value.replace("\0", "\ufffd") if isinstance(value, str) and "\0" in value else value

    return statement, clean(parameters)


def _to_json(value: object) -> str:
    """Python and SQLite take NaN and the infinities as JSON, and PostgreSQL does not."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: {_FLOAT: name}))


def _from_json(text: str | bytes) -> Any:
    return json.loads(
        text, object_hook=lambda each: float(each[_FLOAT]) if _FLOAT in each else each
    )


def _drop_detail(context: ExceptionContext) -> None:
    """An error's DETAIL and CONTEXT quote the row."""
    cause = context.original_exception
    if isinstance(cause, psycopg.Error):
        cause.args = (cause.diag.message_primary or str(cause).partition("\n")[0],)
        if context.sqlalchemy_exception:
            context.sqlalchemy_exception.args = cause.args
