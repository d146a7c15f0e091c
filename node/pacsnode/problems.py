"""How any layer says that it cannot go on: a reason code, a sentence and the next action."""

import errno
from dataclasses import dataclass


@dataclass(frozen=True)
class Reason:
    """A reason says why something stopped. Only `code` has no patient data and may be logged."""

    code: str
    message: str
    action: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.action}".strip()


class Problem(Exception):
    """A problem stops the work for a reason that users can act on. They see no traceback."""

    def __init__(self, code: str, message: str, action: str = "") -> None:
        super().__init__(code, message, action)
        self.reason = Reason(code, message, action)

    def __str__(self) -> str:
        return str(self.reason)


class Refused(Problem):
    """The input cannot give a trustworthy result as it is."""


class Needs(Problem):
    """Something is missing that may yet arrive: an image, a region, a value or a choice."""


class Failed(Problem):
    """The work broke down through no fault of the input: a crash, a limit, a broken plugin."""


class UsageError(Problem):
    """A command line, configuration or profile is wrong."""


def is_disk_full(error: BaseException | None) -> bool:
    """Tell whether an error or its cause is a full disk. pydicom's own error has no errno."""
    if isinstance(error, Failed):
        return error.reason.code == "disk_full"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and is_disk_full(error.__cause__)
