"""Errors that the user can mend."""

import errno
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

# As the system, SQLite and NumPy put it.
DISK_FULL = [*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "disk is full", "disk I/O", "requested and"]
READ_ONLY = [*map(os.strerror, (errno.EROFS, errno.EACCES)), "readonly database"]
# As the system, torch, OpenCV and Ray put it.
NO_MEMORY = ["allocate memory", "out of memory", "Insufficient memory", "low on memory"]
TRY_AGAIN = os.EX_TEMPFAIL  # the exit status after a fault that may pass, such as a lost connection


class UserError(Exception):
    """Something the user can fix. The message names the thing, the cause and the way out, and needs no traceback."""


class BadRecording(Exception):
    """A fault in one of the user's recordings. Whoever catches it says which one."""


def check_version(found: int, known: int, what: object) -> None:
    if found > known:
        raise UserError(f"{what} has format {found}, and this CoDrive reads up to {known}. Upgrade it.")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(cause in str(error) for cause in NO_MEMORY)


@contextmanager
def explained() -> Iterator[None]:
    """End the program with such an error's message alone."""
    try:
        yield
    except Exception as error:
        # Libraries wrap these in errors of their own.
        message = str(error)
        full = any(cause in message for cause in DISK_FULL)
        read_only = any(cause in message for cause in READ_ONLY)
        no_memory = is_out_of_memory(error)
        is_lasting = isinstance(error, UserError) or full or read_only or no_memory
        if not (is_lasting or isinstance(error, OSError)):
            raise
        if no_memory:
            message = f"there is not enough memory. {message}\nUse smaller clips or batches, or fewer workers."
        if full:
            message += "\nThe disk seems to be full. Free some space, and run again to continue."
        print("error: " + textwrap.indent(message, " " * 7).lstrip(), file=sys.stderr)
        sys.exit(1 if is_lasting else TRY_AGAIN)
