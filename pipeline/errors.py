"""The one exception that the command line prints without a traceback."""


class UserError(Exception):
    """Something the user can fix. The message names the thing, the cause and the way out."""
