"""What the parts of a running node share."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from pacsnode.config import Config
from pacsnode.plugins.profiles import Profile
from pacsnode.store import Store


@dataclass(frozen=True)
class Context:
    """A context holds the settings, the store and the profiles that each step is given."""

    config: Config
    store: Store
    profiles: Mapping[str, Profile]
    stopping: threading.Event
    executor: str = ""
    """This process holds runs and workflows under this name."""
