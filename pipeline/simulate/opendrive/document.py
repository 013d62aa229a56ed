"""The XML of a map: the elements that lanes depend on, without their namespaces, and their attributes."""

import math
from collections.abc import Collection
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

MOST_TAGS = 8_000_000
DEEPEST_NESTING = 64
# Most of a map's bytes are in these, and none of them moves a lane.
SKIPPED = frozenset({"objects", "signals", "roadMark", "surface", "railroad", "controller", "station"})


class BadMap(Exception):
    """A fault in a map. Whoever catches it says which map."""


def parse_document(text: str | bytes) -> Element:
    tags = text.count("<") if isinstance(text, str) else text.count(b"<")
    if tags > MOST_TAGS:
        raise BadMap(f"it has more than {MOST_TAGS:,} XML tags. Cut out the part that you need.")
    document = Element("document")
    open_elements: list[Element | None] = [document]  # None for one that is skipped

    def start(qualified_name: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > DEEPEST_NESTING:
            raise BadMap(f"it is not an OpenDRIVE file: its elements nest more than {DEEPEST_NESTING} deep.")
        parent = open_elements[-1]
        tag = qualified_name.rpartition(":")[2]
        if parent is document and tag != "OpenDRIVE":
            raise BadMap(f"it is not an OpenDRIVE file: it starts with <{tag}>.")
        if parent is None or tag in SKIPPED:
            open_elements.append(None)
        elif tag == "include":
            raise BadMap("<include> is not supported. Paste the included file in its place.")
        else:
            open_elements.append(SubElement(parent, tag, attributes))

    def doctype(name: str, system_id: str | None, public_id: str | None, has_definitions: bool) -> None:
        if has_definitions:  # a few lines of them can expand to gigabytes
            raise BadMap("its DOCTYPE defines entities or defaults, which are not supported. Remove the DOCTYPE.")

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise BadMap(f"it is not an OpenDRIVE file: {error}.") from error
    except (LookupError, ValueError) as error:
        raise BadMap(f"its encoding cannot be read ({error}). Save it as UTF-8.") from error
    return document[0]


def text_of(element: Element, attribute: str) -> str:
    if attribute not in element.attrib:
        raise BadMap(f"<{element.tag}> lacks its {attribute}.")
    return element.attrib[attribute].strip()


def number_of(element: Element, attribute: str) -> float:
    text = text_of(element, attribute)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadMap(f'<{element.tag}> has {attribute}="{text[:40]}", which is not a number.')
    return value


def lane_id_of(element: Element, attribute: str = "id") -> int:
    value = number_of(element, attribute)
    if not value.is_integer():
        raise BadMap(f"<{element.tag}> has {attribute}={value:g}, but lanes have whole numbers.")
    return int(value)


def choice_of(element: Element, attribute: str, choices: Collection[str], default: str) -> str:
    """One of `choices`, whatever its case in the file."""
    text = element.get(attribute, "").strip() or default
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise BadMap(f'<{element.tag}> has {attribute}="{text[:40]}". The known values are {", ".join(choices)}.')
