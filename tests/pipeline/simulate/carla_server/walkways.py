"""A Detour navigation mesh of one square pavement, in the file format that the client loads."""

import struct

SIDEWALK_FLAG = 2
SIDEWALK_AREA = 1


def navigation_mesh(low=-500.0, high=500.0):
    """Detour's y points up."""
    counts = {"polygons": 1, "vertices": 4, "links": 4, "details": 1, "detail vertices": 0, "triangles": 2}
    header = struct.pack("<4s5i6i3i", b"VAND", 7, 0, 0, 0, 0, *counts.values(), 0, 0, 1)
    header += struct.pack("<10f", 2, 0.3, 0.5, low, -1, low, high, 1, high, 1)
    vertices = struct.pack("<12f", low, 0, low, low, 0, high, high, 0, high, high, 0, low)
    polygon = struct.pack("<I6H6HHBB", 0, 0, 1, 2, 3, 0, 0, *[0] * 6, SIDEWALK_FLAG, 4, SIDEWALK_AREA)
    links = bytes(12 * counts["links"])
    detail = struct.pack("<IIBB2x", 0, 0, 0, 2) + bytes([0, 1, 2, 0b000101, 0, 2, 3, 0b010100])
    tile = header + vertices + polygon + links + detail

    most_tiles = most_polygons = 2
    first_tile = 1 << 2  # the salt, above one bit each for the tile and the polygon
    mesh = struct.pack("<4s2i5f2i", b"TESM", 1, 1, low, -1, low, high - low, high - low, most_tiles, most_polygons)
    return mesh + struct.pack("<Ii", first_tile, len(tile)) + tile
