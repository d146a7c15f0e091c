"""What the store needs of a database."""

from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from pacsnode.problems import Failed


class Database(Protocol):
    engine: Engine

    def writing(self) -> AbstractContextManager[Session]: ...

    def exclusively(self, name: str) -> AbstractContextManager[bool]: ...

    def is_held(self, name: str) -> bool: ...

    def check(self) -> None:
        """Read the whole index, and raise `Failed` if it is damaged."""

    def workflow_engine(self) -> Engine:
        """Make a new engine, for DBOS's record of the workflows that it runs."""

    def unusable(self, cause: object) -> Failed:
        """What to tell the user if it cannot be opened."""

    def close(self) -> None: ...
