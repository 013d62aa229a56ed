"""Keeping the path out of a prompt, since the cameras alone are to command it."""

import re

MOTION = re.compile(
    r"""\b(
        (turn|veer|steer|swerv|overtak|merg|brak|accelerat|decelerat|revers|slow|speed|follow|approach|pass)(e?s|ed|ing)
        | stop(s|ped|ping) | to\ (turn|stop|a\ stop|a\ halt) | crosses | stationary | chang\w+\ lanes?
        | (left|right|u)[-\ ](hand\ )?turn(?!\ (lane|sign|signal|arrow))
        | (go|driv|mov|head|travel|continu|proceed)\w*\ (straight|forwards?|backwards?|left|right|towards?|slowly|fast)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)


def without_motion(text: str) -> str:
    """The text without the clauses that say how something drives."""
    clauses = re.split(r"(?<=[.,;])\s+", text)
    return " ".join(clause for clause in clauses if not MOTION.search(clause)).rstrip(",;")
