"""What the parts of a running node share."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from pacsnode.config import Config
from pacsnode.plugins.profiles import Profile
from pacsnode.store import Store


@dataclass(frozen=True)
class Context:
    config: Config
    store: Store
    profiles: Mapping[str, Profile]
    stopping: threading.Event
    executor: str = ""
    """The name under which this process holds runs and workflows."""
