"""Errors that the user can mend."""

import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something the user can fix. The message names the thing, the cause and the way out, and needs no traceback."""


class BadRecording(Exception):
    """A fault in one of the user's recordings. Whoever catches it says which one."""


@contextmanager
def explained() -> Iterator[None]:
    """End the program with such an error's message alone."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit("error: " + textwrap.indent(str(error), " " * 7).lstrip())
