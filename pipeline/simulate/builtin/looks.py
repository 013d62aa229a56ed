"""The two visual styles and the eleven weathers, as colours and light."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codrive.models.paints import Colour
from codrive.pipeline.params.simulation import Style


@dataclass(frozen=True)
class Look:
    walls: tuple[Colour, ...]
    storeys: tuple[int, int]
    pitched_roofs: bool
    asphalt: Colour
    paving: Colour
    grass: Colour
    leaves: Colour
    centre_line: Colour
    saturation: float  # this and the next imitate a dash camera
    vignette: float
    marks_side_streets: bool = True
    built_share: float = 0.9  # of the plots; trees stand on the others
    garden_share: float = 0.0  # of the houses, which stand back behind a hedge or a wall
    tree_spacing: int = 14  # metres between the trees and poles along a street
    casts_shadows: bool = False


LOOKS: dict[Style, Look] = {
    "downtown": Look(
        walls=(
            (214, 205, 190), (178, 104, 82), (160, 168, 178), (226, 196, 150), (120, 134, 152), (232, 230, 224),
            (150, 120, 100),
        ),
        storeys=(2, 7),
        pitched_roofs=False,
        asphalt=(98, 99, 105),
        paving=(186, 182, 175),
        grass=(112, 150, 82),
        leaves=(78, 140, 62),
        centre_line=(235, 195, 55),
        saturation=1.0,
        vignette=0.0,
    ),
    "old_town": Look(
        walls=((222, 186, 120), (196, 128, 96), (236, 222, 196), (176, 176, 150), (210, 160, 140), (142, 96, 76)),
        storeys=(2, 4),
        pitched_roofs=True,
        asphalt=(132, 124, 114),
        paving=(176, 158, 134),
        grass=(140, 142, 84),
        leaves=(128, 132, 58),
        centre_line=(235, 235, 230),
        saturation=0.75,
        vignette=0.3,
    ),
}  # fmt: skip


def varied_look(style: Style, random: np.random.Generator) -> Look:
    """Anything from a leafy suburb to a dense centre, in colours around the style's."""

    def near(colour: Colour, darkest: float, lightest: float) -> Colour:
        shifted = np.array(colour) * random.uniform(darkest, lightest) * random.uniform(0.94, 1.06, 3)
        red, green, blue = np.minimum(shifted, 255).astype(int).tolist()
        return red, green, blue

    look = LOOKS[style]
    tallest = int(random.integers(2, 6))
    return replace(
        look,
        walls=tuple(near(wall, 0.75, 1.15) for other in LOOKS.values() for wall in other.walls),
        storeys=(2, tallest),
        pitched_roofs=tallest < 5,
        asphalt=near((128, 127, 128), 0.7, 1.3),
        paving=near(look.paving, 0.7, 1.05),
        grass=near(look.grass, 0.6, 1.0),
        leaves=near((76, 112, 54), 0.6, 1.2),
        centre_line=(235, 235, 230) if random.random() < 0.7 else look.centre_line,
        marks_side_streets=random.random() < 0.4,
        built_share=random.uniform(0.55, 0.95),
        garden_share=random.uniform(0.3, 0.9),
        tree_spacing=int(random.integers(8, 18)),
        casts_shadows=True,
    )


# Cloud cover, wetness of the road, and the distance in metres over which haze takes 63% of the light.
CONDITIONS = {
    "Clear": (0.1, 0.0, 500),
    "Cloudy": (0.75, 0.0, 300),
    "Wet": (0.25, 0.6, 350),
    "WetCloudy": (0.75, 0.6, 240),
    "SoftRain": (0.8, 0.7, 150),
    "MidRainy": (0.9, 0.85, 100),
    "HardRain": (1.0, 1.0, 60),
}


def weather_light(weather: str) -> dict[str, Any]:
    sunset = weather.endswith("Sunset")
    cloud, wetness, visibility = CONDITIONS[weather.removesuffix("Sunset").removesuffix("Noon")]
    dim = 1 - 0.15 * cloud * wetness
    elevation = np.radians(14 if sunset else 55)
    zenith, horizon, overcast, sun, ambient = np.array(
        [(0.3, 0.36, 0.6), (0.98, 0.7, 0.48), (0.66, 0.57, 0.55), (0.62, 0.44, 0.26), (0.7, 0.65, 0.68)]
        if sunset
        else [(0.28, 0.5, 0.88), (0.74, 0.84, 0.95), (0.73, 0.75, 0.78), (0.46, 0.44, 0.38), (0.74, 0.76, 0.8)]
    )
    return {
        "toward_sun": (0.8 * np.cos(elevation), 0.6 * np.cos(elevation), np.sin(elevation)),
        "sunlight": tuple(sun * (1 - 0.8 * cloud)),
        "ambient": tuple(ambient * (1 + 0.18 * cloud) * dim),
        "zenith": tuple((zenith + (0.9 * overcast - zenith) * cloud) * dim),
        "horizon": tuple((horizon + (overcast - horizon) * cloud) * dim),
        "cloud": cloud,
        "wetness": wetness,
        "visibility": float(visibility),
    }


def with_varied_sun(light: dict[str, Any], random: np.random.Generator) -> dict[str, Any]:
    """A sun that stands anywhere, and a shade that is darker than a clear sky's."""
    azimuth = random.uniform(0, 2 * np.pi)
    elevation = np.arcsin(light["toward_sun"][2]) * random.uniform(0.45, 1.1)
    harshness = random.uniform(0.2, 1) * (1 - light["cloud"])
    return light | {
        "toward_sun": (np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)),
        "sunlight": tuple(np.multiply(light["sunlight"], 1 + 1.3 * harshness)),
        "ambient": tuple(np.multiply(light["ambient"], 1 - 0.45 * harshness)),
        "zenith": tuple(np.add(light["zenith"], np.subtract(1.1, light["zenith"]) * random.uniform(0, 0.8))),
    }
