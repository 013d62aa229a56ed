"""Closed loops: policies drive a scene's vehicles, and see what a model or the built-in simulator draws."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from jaxtyping import Float
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from codrive.pipeline.clips.projection import level_transform
from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes.loading import load_scene
from codrive.pipeline.scenes.scene import Scene, touching
from codrive.pipeline.scenes.spec import FASTEST, MOST_FRAMES
from codrive.pipeline.scenes.worlds import DrivenWorld, GeneratedWorld, SimulatedWorld, trained_size

if TYPE_CHECKING:
    from codrive.models.pipeline import CoDrivePipeline

WHEELBASE = 2.8  # metres, with the vehicle's centre midway between the axles
LEAST_ACTION = np.array([-9, -0.6], np.float32)  # m/s², and radians of the front wheels to the left
MOST_ACTION = np.array([4, 0.6], np.float32)
SIMULATED_SIZE = (48, 80)

type Observation = dict[str, np.ndarray]
type Info = dict[str, Any]
type Reward = Callable[[str, dict[str, Info]], float]
type Policy = Callable[[Observation], ArrayLike]


def bicycle_step(
    poses: Float[np.ndarray, "vehicle xyz_yaw"],
    speeds: Float[np.ndarray, " vehicle"],
    actions: Float[np.ndarray, "vehicle 2"],
) -> tuple[Float[np.ndarray, "vehicle xyz_yaw"], Float[np.ndarray, " vehicle"]]:
    """One frame of the kinematic bicycle model, along an exact arc. Braking ends at a standstill."""
    acceleration, steering = actions.T
    new_speeds = np.clip(speeds + acceleration / RATE, 0, FASTEST)
    distance = (speeds + new_speeds) / 2 / RATE
    slip = np.arctan(np.tan(steering) / 2)
    turn = distance * np.sin(slip) / (WHEELBASE / 2)
    chord = distance * np.sinc(turn / (2 * np.pi))
    direction = poses[:, 3] + slip + turn / 2
    change = np.column_stack([chord * np.cos(direction), chord * np.sin(direction), np.zeros(len(poses)), turn])
    return poses + change, new_speeds


class DrivingEnv(ParallelEnv[str, Observation, np.ndarray]):
    """The agents are a scene's vehicles, which start as the scene says. Its actors follow their paths.

    `model` is a folder or a pipeline; with None, the built-in simulator draws pictures of `size`. `reward` gets an
    agent's name and every vehicle's info. An episode lasts `seconds`, or as long as the scene.
    """

    metadata = {"name": "codrive_v0", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        scene: Path | str,
        model: Path | str | CoDrivePipeline | None = "outputs/model",
        reward: Reward | None = None,
        seconds: float | None = None,
        frames_per_step: int = 4,
        size: tuple[int, int] | None = None,
        device: str = "cpu",
        render_mode: str | None = None,
    ) -> None:
        if frames_per_step < 1 or not (seconds is None or 1 / RATE <= seconds <= (MOST_FRAMES - 1) / RATE):
            raise UserError(f"a step has at least 1 frame, and an episode lasts 0.1 to {MOST_FRAMES // RATE} seconds.")
        if render_mode not in (None, "rgb_array"):
            raise UserError(f"render_mode is None or 'rgb_array', not {render_mode!r}.")
        pipeline = _loaded(model, device) if isinstance(model, str | Path) else model
        if pipeline is not None:
            trained = pipeline.config["height"], pipeline.config["width"]
            if size not in (None, trained):
                raise UserError(f"the model draws pictures of {trained}; leave `size` out.")
            size = trained
        frames = None if seconds is None else round(seconds * RATE) + 1
        self.scene = load_scene(scene, *(size or SIMULATED_SIZE), frames, driven=True)
        self.world: DrivenWorld = SimulatedWorld(self.scene) if pipeline is None else GeneratedWorld(pipeline)
        self.reward = reward
        self.frames_per_step = frames_per_step
        self.render_mode = render_mode
        self.frame_count = len(self.scene.calibration.world_from_camera)
        self.possible_agents = list(self.scene.names)
        self.agents: list[str] = []
        self.observation_spaces = {name: self._new_observation_space() for name in self.possible_agents}
        self.action_spaces = {name: spaces.Box(LEAST_ACTION, MOST_ACTION) for name in self.possible_agents}
        self.np_random, _ = seeding.np_random()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, Info]]:
        if seed is not None:
            self.np_random, _ = seeding.np_random(seed)
        opening = self.scene.during(slice(2))
        first, second = opening.vehicles.poses(opening.calibration.world_from_camera)
        self.poses = first
        self.speeds = np.minimum(np.linalg.norm(second[:, :2] - first[:, :2], axis=1) * RATE, FASTEST)
        # With the first frame's pitch and roll, which a recorded vehicle may have.
        self.mounts = np.linalg.inv(level_transform(first))[:, None] @ opening.calibration.world_from_camera[0]
        self.frame = 0
        self.agents = list(self.possible_agents)
        first_frame = self.scene.during(slice(1))
        self.pictures = self.world.start(first_frame, int(self.np_random.integers(2**63)))
        return self._observations(), self._infos(first_frame)

    def step(
        self, actions: dict[str, np.ndarray]
    ) -> tuple[dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], dict[str, Info]]:
        """Hold each action for `frames_per_step` frames. A vehicle whose episode has ended stands where it is."""
        held = self._checked(actions)
        frames = slice(self.frame + 1, min(self.frame + 1 + self.frames_per_step, self.frame_count))
        path = []
        for _ in range(frames.start, frames.stop):
            self.poses, self.speeds = bicycle_step(self.poses, self.speeds, held)
            path.append(self.poses)
        self.frame = frames.stop - 1
        cameras = level_transform(np.array(path))[:, :, None] @ self.mounts
        driven = replace(
            self.scene.during(frames), calibration=replace(self.scene.calibration, world_from_camera=cameras)
        )
        self.pictures = self.world.advance(driven)

        observations = self._observations()
        infos = self._infos(driven)
        rewards = {name: float(self.reward(name, infos)) if self.reward else 0.0 for name in self.agents}
        terminated = {name: bool(infos[name]["collisions"]) and not self.scene.collisions for name in self.agents}
        truncated = dict.fromkeys(self.agents, self.frame == self.frame_count - 1)
        infos = {name: infos[name] for name in self.agents}
        self.agents = [name for name in self.agents if not terminated[name] and not truncated[name]]
        self.speeds[~np.isin(self.possible_agents, self.agents)] = 0
        return observations, rewards, terminated, truncated, infos

    def render(self) -> np.ndarray | None:
        """A row of views for each vehicle."""
        return np.vstack([np.hstack(rig) for rig in self.pictures]) if self.render_mode else None

    def _new_observation_space(self) -> spaces.Dict:
        cameras = spaces.Box(0, 255, self.scene.first_frames.shape[1:], np.uint8)
        return spaces.Dict({"cameras": cameras, "speed": spaces.Box(0, FASTEST, (1,), np.float32)})

    def _checked(self, actions: dict[str, np.ndarray]) -> Float[np.ndarray, "vehicle 2"]:
        if not self.agents:
            raise UserError("no episode is under way. Call `reset` first.")
        if unknown := actions.keys() - set(self.possible_agents):
            raise UserError(
                f"there is no vehicle {min(map(str, unknown))}. The scene has {', '.join(self.possible_agents)}."
            )
        held = np.zeros((len(self.possible_agents), 2))
        for name in self.agents:
            action = np.asarray(actions.get(name, np.nan), float)
            if action.shape != (2,) or not np.isfinite(action).all():
                raise UserError(f"vehicle {name} needs an action of two finite numbers, acceleration and steering.")
            held[self.possible_agents.index(name)] = np.clip(action, LEAST_ACTION, MOST_ACTION)
        return held

    def _observations(self) -> dict[str, Observation]:
        return {
            name: {"cameras": self.pictures[index].copy(), "speed": self.speeds[[index]].astype(np.float32)}
            for index, name in enumerate(self.possible_agents)
            if name in self.agents
        }

    def _infos(self, frames: Scene) -> dict[str, Info]:
        everyone = frames.everyone
        return {
            name: {
                "time": self.frame / RATE,
                "pose": self.poses[index, [0, 1, 3]],
                "speed": float(self.speeds[index]),
                "collisions": [
                    frames.name_of(int(box)) for box in np.flatnonzero(touching(everyone, index).any(axis=0))
                ],
            }
            for index, name in enumerate(self.possible_agents)
        }


class SingleVehicleEnv(gymnasium.Env[Observation, np.ndarray]):
    """One vehicle of a `DrivingEnv`. Each of the `others` is a policy; a vehicle without one keeps its speed."""

    def __init__(self, env: DrivingEnv, vehicle: str = "a", others: dict[str, Policy] | None = None) -> None:
        self.others = others or {}
        if unknown := {vehicle, *self.others} - set(env.possible_agents):
            raise UserError(f"there is no vehicle {min(unknown)}. The scene has {', '.join(env.possible_agents)}.")
        self.parallel = env
        self.vehicle = vehicle
        self.observation_space = env.observation_space(vehicle)
        self.action_space = env.action_space(vehicle)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": RATE / env.frames_per_step}
        self.render_mode = env.render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        self.observations, infos = self.parallel.reset(seed, options)
        return self.observations[self.vehicle], infos[self.vehicle]

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        if self.vehicle not in self.parallel.agents:
            raise UserError("no episode is under way. Call `reset` first.")
        actions = {name: np.zeros(2) for name in self.parallel.agents}
        for name in actions.keys() & self.others.keys() - {self.vehicle}:
            actions[name] = np.asarray(self.others[name](self.observations[name]))
        self.observations, rewards, terminated, truncated, infos = self.parallel.step(actions | {self.vehicle: action})
        name = self.vehicle
        return self.observations[name], rewards[name], terminated[name], truncated[name], infos[name]

    def render(self) -> Any:
        return self.parallel.render()


def _loaded(model: Path | str, device: str) -> CoDrivePipeline:
    from codrive.pipeline.model_io.loading import load_pipeline

    trained_size(Path(model))
    return load_pipeline(Path(model), device)
