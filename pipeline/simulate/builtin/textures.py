"""Procedural textures. Alpha says how much of a surface's own tint a texel takes."""

from enum import IntEnum

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from codrive.pipeline.params.simulation import Style

SIZE = 128
FACADES = 12
BAYS = 4  # a facade texture is this many windows wide and storeys high


class Texture(IntEnum):
    PLAIN = 0
    ASPHALT = 1
    PAVING = 2
    GRASS = 3
    LEAVES = 4
    CLOUDS = 5
    SHOPS = 6
    FACADE = 7  # the first of FACADES layers


def make_textures(style: Style, random: np.random.Generator) -> UInt8[np.ndarray, "layer size size 4"]:
    joints = (np.indices((SIZE, SIZE)) % 32 == 0).any(axis=0)
    grain = 0.2 if style == "old_town" else 0.1
    shades = [
        np.ones((SIZE, SIZE)),
        0.85 + grain * _noise(random, 0.6),
        0.9 + 0.1 * _noise(random, 0.6) - 0.2 * joints,
        0.8 + 0.3 * _noise(random, 0.8),
        0.72 + 0.5 * _noise(random, 0.4),
        0.5 + 0.8 * _noise(random, 1.2),
    ]
    layers = [np.dstack([shade, shade, shade, np.ones_like(shade)]) for shade in shades]
    layers += [_shops(random), *(_facade(style, random) for _ in range(FACADES))]
    return np.asarray((np.clip(layers, 0, 1) * 255).astype(np.uint8))


def _noise(random: np.random.Generator, smoothness: float) -> Float[np.ndarray, "size size"]:
    """Noise with a power-law spectrum, which tiles; mostly within -0.6 to 0.6."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(SIZE), np.fft.fftfreq(SIZE))) + 1 / SIZE
    field = np.fft.irfft2(np.fft.rfft2(random.normal(size=(SIZE, SIZE))) / frequency ** (0.6 + smoothness))
    return np.asarray(0.3 * (field - field.mean()) / field.std())


def _wall(random: np.random.Generator, roughness: float) -> Float[np.ndarray, "size size 4"]:
    wall = np.ones((SIZE, SIZE, 4), np.float32)
    wall[..., :3] = 0.92 + roughness * _noise(random, 0.5)[..., None]
    return wall


def _facade(style: Style, random: np.random.Generator) -> Float[np.ndarray, "size size 4"]:
    bay = SIZE // BAYS
    old = style == "old_town"
    wall = _wall(random, 0.16 if old else 0.06)
    half_width = int(random.integers(4, 8) if old else random.integers(7, 17))
    sill = int(random.integers(7, 12))
    lintel = int(random.integers(22, 29))
    glass = np.array([0.2, 0.2, 0.2]) if old else random.uniform([0.2, 0.3, 0.38], [0.32, 0.42, 0.55])
    wall[::bay, :, :3] *= random.uniform(0.7, 1)
    for row, column in np.ndindex(BAYS, BAYS):
        middle = column * bay + bay // 2
        floor = row * bay
        corners = (middle - half_width, floor + sill), (middle + half_width, floor + lintel)
        cv2.rectangle(wall, *corners, (*(glass * random.uniform(0.75, 1.3)), 0.1), cv2.FILLED)
        cv2.rectangle(wall, *corners, (0.9, 0.88, 0.82, 0) if old else (0.65, 0.65, 0.65, 1), 1)
    return wall


def _shops(random: np.random.Generator) -> Float[np.ndarray, "size size 4"]:
    """BAYS rows of ground floors, each with display windows, doors and signs."""
    bay = SIZE // BAYS
    wall = _wall(random, 0.08)
    for row, column in np.ndindex(BAYS, BAYS):
        left = column * bay
        floor = row * bay
        sill = int(random.choice([1, 6]))
        cv2.rectangle(wall, (left + 4, floor + sill), (left + bay - 5, floor + 21), (0.2, 0.24, 0.28, 0.15), cv2.FILLED)
        if random.random() < 0.6:
            sign = (*random.uniform(0.15, 0.85, 3), 0)
            cv2.rectangle(wall, (left + 2, floor + 23), (left + bay - 3, floor + 28), sign, cv2.FILLED)
    return wall
