"""Errors that the user can mend."""


class UserError(Exception):
    """Something the user can fix. The message names the thing, the cause and the way out, and needs no traceback."""


class BadRecording(Exception):
    """A fault in one of the user's recordings. Whoever catches it says which one."""
