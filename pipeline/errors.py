"""Errors that the user can mend."""

import errno
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FAULTS = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)]


class UserError(Exception):
    """Something the user can fix. The message names the thing, the cause and the way out, and needs no traceback."""


class BadRecording(Exception):
    """A fault in one of the user's recordings. Whoever catches it says which one."""


def check_version(found: int, known: int, what: object) -> None:
    if found > known:
        raise UserError(f"{what} has format {found}, and this CoDrive reads up to {known}. Upgrade it.")


@contextmanager
def explained() -> Iterator[None]:
    """End the program with such an error's message alone."""
    try:
        yield
    except Exception as error:
        # Libraries wrap a full disk in errors of their own.
        if not isinstance(error, UserError | OSError) and not any(cause in str(error) for cause in DISK_FAULTS):
            raise
        sys.exit("error: " + textwrap.indent(str(error), " " * 7).lstrip())
