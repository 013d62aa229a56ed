"""From a path in words, such as "straight 20 m, stop, wait 2 s", to a pose for every frame."""

import math
import re
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from codrive.pipeline.clips.video import RATE
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.scenes.paths import GRIP, STEP, PathPoses, check_duration, poses_along

# In metres:
RADIUS = 10.0
LANE = 3.5
LANE_CHANGE = 20.0
SHORTEST_LANE_CHANGE = 8.0
# In m/s², where a manoeuvre does not say:
ACCELERATION = 2.5
BRAKING = 3.5
HARD_BRAKING = 8.0
SETTLING = 0.3  # seconds after a last stop, so that the path ends standing

NUMBER = r"(\d{1,15}(?:\.\d*)?)\s*"
METRES = NUMBER + r"(?:m|metres|meters)?"
SECONDS = r"(?:s|sec|seconds?)"
WITHIN = rf"(?:\s+in\s+{NUMBER}(m|metres|meters|{SECONDS}))?"
STRAIGHT = re.compile(rf"straight\s+{METRES}")
TURN = re.compile(rf"(left|right)\s+{NUMBER}(?:°|º|deg|degrees)?(?:\s+radius\s+{METRES})?")
CHANGE = re.compile(rf"lane\s+(left|right)(?:\s+in\s+{METRES})?")
STOP = re.compile(rf"(?:stop|brake)(\s+hard)?{WITHIN}")
WAIT = re.compile(rf"wait\s+{NUMBER}{SECONDS}?")
SPEED = re.compile(rf"speed\s+{NUMBER}(m/s|km/h|mph)?{WITHIN}")
METRES_A_SECOND = {None: 1.0, "m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704}
HELP = """Write, separated by commas and with decimal points:
  straight 20 m | left 90° | right 45° radius 15 m | lane left | lane right in 12 m
  stop | stop hard | stop in 10 m | wait 2 s | speed 12 m/s | speed 50 km/h in 3 s
Or name a .csv or .txt file of poses."""


@dataclass
class Drive:
    """A line that grows by manoeuvres, and the distance along it over time."""

    speed: float  # now
    cruising: float  # the speed that it makes for
    turns: list[np.ndarray] = field(default_factory=list)  # radians in each STEP
    phases: list[tuple[float, float, float]] = field(default_factory=list)  # seconds, first speed, acceleration

    def follow(self, manoeuvre: str) -> None:
        side = -1 if "right" in manoeuvre else 1
        if found := STRAIGHT.fullmatch(manoeuvre):
            self.cover(float(found[1]))
        elif found := TURN.fullmatch(manoeuvre):
            angle = math.radians(float(found[2]))
            self.cover(angle * float(found[3] or RADIUS), side * angle)
        elif found := CHANGE.fullmatch(manoeuvre):
            length = float(found[2] or LANE_CHANGE)
            if length < SHORTEST_LANE_CHANGE:
                raise UserError(f"a lane change takes at least {SHORTEST_LANE_CHANGE:g} m.")
            self.cover(length, sideways=side * LANE)
        elif found := STOP.fullmatch(manoeuvre):
            self.reach(0, self.seconds_to(0, found[2], found[3], HARD_BRAKING if found[1] else BRAKING))
        elif found := WAIT.fullmatch(manoeuvre):
            if not self.phases:
                self.speed = 0
            self.reach(0, self.seconds_to(0))
            self._add_phase(float(found[1]), 0)
        elif found := SPEED.fullmatch(manoeuvre):
            self.cruising = float(found[1]) * METRES_A_SECOND[found[2]]
            check_duration(0, self.cruising)
            if found[3] or not self.cruising:
                self.reach(self.cruising, self.seconds_to(self.cruising, found[3], found[4]))
        else:
            raise UserError(f"'{manoeuvre}' is not a manoeuvre. {HELP}")

    def cover(self, metres: float, angle: float = 0, sideways: float = 0) -> None:
        """Drive on, changing toward the cruising speed on the way. Without one, the vehicle stays where it is."""
        if not self.cruising:
            return
        check_duration(metres / max(self.cruising, self.speed), self.cruising)
        count = max(1, round(metres / STEP))
        length = count * STEP
        weave = np.sin(2 * np.pi * (np.arange(count) + 0.5) / count) * 2 * np.pi * sideways / length**2 * STEP
        self.turns.append(weave + angle / count)

        rate = ACCELERATION if self.cruising > self.speed else -BRAKING
        changing = min((self.cruising**2 - self.speed**2) / (2 * rate), length)
        reached = math.sqrt(max(self.speed**2 + 2 * rate * changing, 0))
        self._add_phase((reached - self.speed) / rate, reached)
        if changing < length:
            self.speed = self.cruising
            self._add_phase((length - changing) / self.cruising, self.cruising)

    def reach(self, speed: float, seconds: float) -> None:
        """Change speed while driving straight on."""
        count = round((self.speed + speed) / 2 * seconds / STEP)
        self._add_phase(seconds, speed)
        self.turns.append(np.zeros(count))

    def seconds_to(self, speed: float, amount: str | None = None, unit: str = "s", braking: float = BRAKING) -> float:
        """The time to reach a speed: within `amount` metres or seconds, or else at the usual rate."""
        change = speed - self.speed
        if amount is None:
            return change / ACCELERATION if change > 0 else -change / braking
        seconds = float(amount)
        if unit.startswith("m"):
            seconds = 2 * float(amount) / (self.speed + speed) if self.speed + speed else 0
        if abs(change) > GRIP * seconds:
            raise UserError(
                f"going from {self.speed:.1f} to {speed:.1f} m/s in {amount} {unit} needs over {GRIP:g} m/s²."
            )
        return seconds

    def distances(self) -> Float[np.ndarray, " time"]:
        seconds, speeds, accelerations = np.array(self.phases).T
        times = np.arange(max(2, int(seconds.sum() * RATE + 1e-6) + 1)) / RATE
        spent = np.clip(times[:, None] - (np.cumsum(seconds) - seconds), 0, seconds)
        return np.asarray((speeds * spent + accelerations * spent**2 / 2).sum(axis=1))

    def _add_phase(self, seconds: float, last_speed: float) -> None:
        check_duration(sum(phase[0] for phase in self.phases) + seconds, last_speed)
        if seconds > 0:
            self.phases.append((seconds, self.speed, (last_speed - self.speed) / seconds))
        self.speed = last_speed


def from_manoeuvres(
    text: str, start: Float[np.ndarray, " xyz_yaw"], speed: float, cruising: float | None = None
) -> PathPoses:
    """It starts at `speed`, and returns to that after a stop unless `cruising` is another."""
    manoeuvres = [part.strip() for part in re.split(r"[,;]", text.lower()) if part.strip()]
    if not 1 <= len(manoeuvres) <= 1000:
        raise UserError("a path has 1 to 1,000 manoeuvres.")
    drive = Drive(speed, speed if cruising is None else cruising)
    check_duration(0, speed)
    for manoeuvre in manoeuvres:
        drive.follow(manoeuvre)
    if SPEED.fullmatch(manoeuvres[-1]) and drive.cruising:
        drive.reach(drive.cruising, drive.seconds_to(drive.cruising))
    # What follows a path goes on at its last frame's speed, which must be the one that was asked for.
    ends_changing = not drive.phases or drive.phases[-1][2] != 0
    if ends_changing and drive.speed in (0, drive.cruising):
        drive.reach(drive.speed, SETTLING)

    turns = np.concatenate([*drive.turns, np.zeros(len(drive.turns) + 2)])  # spare steps, for what rounding has cut
    yaw = start[3] + np.cumsum(turns) - turns / 2
    steps = STEP * np.column_stack([np.cos(yaw), np.sin(yaw), np.zeros(len(yaw))])
    return poses_along(start[:3] + np.vstack([np.zeros(3), np.cumsum(steps, axis=0)]), drive.distances())
