"""Two small camera policies keep their lane and brake for each other.

Each is fitted in the built-in simulator by imitating a driver who knows the map. Both then drive in towns that they
have not seen: in the simulator, and in the model's world if there is a model.

    python examples/lane_keeping.py [--model outputs/model]
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from codrive.pipeline.core.progress import say_table
from codrive.pipeline.model_io.loading import load_pipeline
from codrive.pipeline.scenes import DrivingEnv, load_scene
from codrive.pipeline.scenes.driving import WHEELBASE, Info, Observation
from codrive.pipeline.scenes.worlds import trained_size

LOOKAHEAD = 8.0  # metres
FARTHEST = 30.0  # metres at which a vehicle ahead still matters
LANE_HALF_WIDTH = 1.75
WEATHERS = ("ClearNoon", "CloudyNoon", "WetNoon", "ClearSunset", "SoftRainNoon")
PAINTS = ("red", "blue", "yellow", "green", "white", "orange", "teal")

# What a driver goes by: how far to its left the lane's centre lies at LOOKAHEAD, and the gap to the vehicle ahead.
type Affordances = np.ndarray
type Driver = Callable[[str, Observation, Affordances], Affordances]


@dataclass(frozen=True)
class Episode:
    file: Path
    lane: np.ndarray  # its centre line
    cruising: dict[str, float]


def make_episode(folder: Path, town: str, number: int) -> Episode:
    """A fast vehicle comes up behind a slow one. They take turns at being the fast one."""
    random = np.random.default_rng([number, *town.encode()])
    file = folder / f"{town}-{number}.yaml"
    scene = {"town": {"name": town, "street": number, "weather": str(random.choice(WEATHERS))}, "vehicles": {"a": {}}}
    file.write_text(json.dumps(scene))
    place = load_scene(file, 8, 8).place
    assert place is not None
    lane = place.lane_from(np.zeros(4), 140)[:, :2]

    fast, slow = ("a", "b") if number % 2 else ("b", "a")
    cruising = {fast: random.uniform(7, 9), slow: random.uniform(2, 4)}
    for name, point in ((fast, 0), (slow, random.integers(18, 28))):
        east, north = lane[point + 1] - lane[point]
        start = [
            *(lane[point] + [0, random.uniform(-0.6, 0.6)]),
            np.degrees(np.arctan2(north, east)) + random.uniform(-4, 4),
        ]
        scene["vehicles"][name] = {"start": start, "speed": cruising[name], "colour": str(random.choice(PAINTS))}
    file.write_text(json.dumps(scene))
    return Episode(file, lane, cruising)


def seen_from(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """As complex numbers: ahead, and to the left."""
    return np.asarray(((points - pose[:2]) @ [1, 1j]) * np.exp(-1j * pose[2]))


def true_affordances(name: str, poses: dict[str, np.ndarray], lane: np.ndarray) -> Affordances:
    centres = seen_from(poses[name], lane)
    left = centres[np.abs(centres - LOOKAHEAD).argmin()].imag
    others = seen_from(poses[name], np.array([pose[:2] for other, pose in poses.items() if other != name]))
    in_the_way = (others.real > 0) & (np.abs(others.imag) < 2 + 0.15 * others.real)
    return np.array([left, others.real[in_the_way].min(initial=FARTHEST)])


def control(affordances: Affordances, speed: float, cruising: float) -> np.ndarray:
    """Pure pursuit, at a speed that keeps a gap of 8 m and a second."""
    left, gap = affordances
    steering = np.arctan(2 * WHEELBASE * left / LOOKAHEAD**2)
    return np.array([1.5 * (min(cruising, gap - 8) - speed), steering])


class CameraPolicy(nn.Module):
    """From a vehicle's front camera to its affordances."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 12), (12, 24), (24, 32)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.layers(pictures.movedim(-1, 1) / 255) * torch.tensor([1, 10]) + torch.tensor([0, FARTHEST / 2])

    def fit(self, pictures: np.ndarray, affordances: np.ndarray, steps: int) -> CameraPolicy:
        inputs = torch.from_numpy(pictures)
        targets = torch.tensor(affordances, dtype=torch.float32)
        self(inputs[:2])
        optimizer = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
        for _ in range(steps):
            batch = torch.randint(len(inputs), (32,))
            recoloured = inputs[batch][..., torch.randperm(3)] * torch.empty(32, 1, 1, 1).uniform_(0.7, 1.3)
            loss = ((self(recoloured) - targets[batch]).abs() / torch.tensor([1, 8])).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        return self.eval().requires_grad_(False)


def front_picture(observation: Observation) -> np.ndarray:
    return observation["cameras"][len(observation["cameras"]) // 2]


def drive(env: DrivingEnv, episode: Episode, driver: Driver) -> list[dict[str, Info]]:
    """Every step's infos, until the episode ends for some vehicle."""
    observations, infos = env.reset(seed=0)
    history = []
    while env.agents == env.possible_agents:
        poses = {name: info["pose"] for name, info in infos.items()}
        actions = {}
        for name, observation in observations.items():
            affordances = driver(name, observation, true_affordances(name, poses, episode.lane))
            actions[name] = control(affordances, observation["speed"][0], episode.cruising[name])
        observations, *_, infos = env.step(actions)
        history.append(infos)
    return history


def demonstrations(episodes: Iterable[Episode], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The teacher wanders, so that its pictures show how to get back."""
    random = np.random.default_rng(0)
    pictures = []
    labels = []

    def teacher(name: str, observation: Observation, truth: Affordances) -> Affordances:
        pictures.append(front_picture(observation))
        labels.append(truth)
        return truth + random.normal(0, [1.0, 2])

    for episode in episodes:
        drive(DrivingEnv(episode.file, model=None, seconds=8, size=size), episode, teacher)
    return np.array(pictures), np.array(labels)


def scores(episodes: list[Episode], envs: list[DrivingEnv], driver: Driver) -> dict[str, float | None]:
    offsets = []
    collisions = 0
    for episode, env in zip(episodes, envs, strict=True):
        history = drive(env, episode, driver)
        collisions += any(info["collisions"] for info in history[-1].values())
        for info in (info for infos in history for info in infos.values()):
            centres = seen_from(info["pose"], episode.lane)
            offsets.append(abs(centres[np.abs(centres).argmin()].imag))
    return {
        "lane offset (m)": float(np.mean(offsets)),
        "share in lane": float(np.mean(np.array(offsets) < LANE_HALF_WIDTH)),
        "share that collide": collisions / len(episodes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="also drive in this model's world")
    parser.add_argument("--towns", type=int, default=8, help="to fit in")
    parser.add_argument("--steps", type=int, default=1200, help="of fitting, for each policy")
    parser.add_argument("--episodes", type=int, default=8, help="to score")
    parser.add_argument("--seconds", type=float, default=8, help="of each scored episode")
    options = parser.parse_args()
    size = trained_size(options.model) if options.model else (48, 80)
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        lessons = (make_episode(Path(scratch), f"school{n // 8}", n) for n in range(8 * options.towns))
        pictures, labels = demonstrations(lessons, size)
        policies = {name: CameraPolicy().fit(pictures, labels, options.steps) for name in "ab"}

        def by_camera(name: str, observation: Observation, truth: Affordances) -> Affordances:
            return np.asarray(policies[name](torch.from_numpy(front_picture(observation))[None])[0])

        exams = [make_episode(Path(scratch), f"exam{n * 4 // options.episodes}", n) for n in range(options.episodes)]
        simulated = [DrivingEnv(exam.file, model=None, seconds=options.seconds, size=size) for exam in exams]
        rows = {
            "blind, straight on": scores(exams, simulated, lambda *_: np.array([0, FARTHEST])),
            "teacher, by the map": scores(exams, simulated, lambda name, observation, truth: truth),
            "cameras, in the simulator": scores(exams, simulated, by_camera),
        }
        if options.model:
            pipeline = load_pipeline(options.model, "cpu")
            generated = [DrivingEnv(exam.file, pipeline, seconds=options.seconds) for exam in exams]
            rows["cameras, in the model"] = scores(exams, generated, by_camera)
    say_table(rows)


if __name__ == "__main__":
    main()
