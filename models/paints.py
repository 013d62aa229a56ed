"""The colours that have names, and those that a prompt gives its vehicles."""

import re

type Colour = tuple[int, int, int]

WARM = {"red": (205, 28, 24), "orange": (240, 115, 15), "yellow": (240, 200, 20), "pink": (225, 60, 110)}
COOL = {"blue": (25, 70, 215), "teal": (10, 160, 165), "green": (25, 160, 70), "violet": (105, 60, 205)}
NEUTRAL = {"white": (228, 228, 225), "silver": (165, 168, 172), "grey": (95, 97, 102), "black": (30, 30, 33)}
PAINTS = WARM | COOL | NEUTRAL
PAINTED_VEHICLE = re.compile(rf"\b({'|'.join(PAINTS)}) (?:car|sedan|hatchback|van|pickup|suv|truck)\b")


def prompted_paints(prompt: str, vehicles: int) -> list[Colour] | None:
    """In the vehicles' order, as in "red sedan and blue van". Any other number of them may be about other traffic."""
    names = PAINTED_VEHICLE.findall(prompt.lower())
    return [PAINTS[name] for name in names] if len(names) == vehicles else None
