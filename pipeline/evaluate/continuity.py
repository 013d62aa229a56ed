"""Does a video go on from its given first frame? Only the frames before the first blank one or cut are credited.

Without this, a depth network finds its usual street in a grey picture, and odometry follows anyone's drive.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float

from codrive.pipeline.evaluate.matching import RgbVideo
from codrive.pipeline.evaluate.protocol import PROTOCOL

ROWS = 48  # frames are judged at this height, whatever theirs
KEY_EVERY = 16  # frames; a dissolve is smooth from frame to frame, and shows only over many
# The recording's own agreement: below the first its motion cannot be followed, and no more than the second is asked.
FOLLOWED = 0.5
WELL_FOLLOWED = 0.85
NOISE = 1.0  # grey levels of detail, below which a picture has none to compare


@dataclass(frozen=True)
class Credit:
    frames: int  # the leading ones that count
    reason: str = ""  # why the next one does not


class VideoTexture:
    """A video's detail, and how that moves."""

    def __init__(self, video: RgbVideo) -> None:
        size = max(ROWS, round(ROWS * video.shape[2] / video.shape[1])), ROWS
        self.frames = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in video]
        self.greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in self.frames]

    @cached_property
    def details(self) -> Float[np.ndarray, "time row column"]:
        """What is left between a fine and a coarse blur, so that neither noise nor brightness counts."""
        levels = (grey.astype(np.float32) for grey in self.greys)
        return np.array([cv2.GaussianBlur(grey, (5, 5), 0.7) - cv2.GaussianBlur(grey, (13, 13), 3) for grey in levels])

    @cached_property
    def flows(self) -> Float[np.ndarray, "step row column xy"]:
        """From each pixel of a frame to where it was in the frame before."""
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        flow.setFinestScale(1)
        flows = np.zeros((len(self.greys) - 1, *self.greys[0].shape, 2), np.float32)
        for step, (earlier, later) in enumerate(pairwise(self.greys)):
            if not np.array_equal(earlier, later):
                flows[step] = flow.calc(later, earlier, None)
        return flows

    @cached_property
    def agreements(self) -> Float[np.ndarray, " step"]:
        """The correlation of each later frame's detail with that of the one before, carried along the flow."""
        correlations = []
        for (earlier, later), places in zip(pairwise(self.details), self._grid + self.flows, strict=True):
            inside = _within(places)
            correlations.append(_correlation(_sampled(earlier, places)[inside], later[inside]))
        return np.array(correlations)

    @cached_property
    def drifts(self) -> Float[np.ndarray, " step"]:
        """How much the colours of the last key frame have changed along the flow, in their own standard deviations."""
        colours = [cv2.GaussianBlur(frame.astype(np.float32), (9, 9), 1.5) for frame in self.frames]
        in_key = self._grid
        drifts = []
        for step, in_previous in enumerate(self._grid + self.flows):
            key = step - step % KEY_EVERY
            in_key = in_previous if step == key else _sampled(in_key, in_previous)
            changes = np.abs(_sampled(colours[key], in_key) - colours[step + 1])[_within(in_key)]
            drifts.append(np.median(changes.mean(axis=1)) / (colours[key].std() + NOISE) if len(changes) else 0.0)
        return np.array(drifts)

    @property
    def _grid(self) -> Float[np.ndarray, "row column xy"]:
        return np.indices(self.greys[0].shape, np.float32)[::-1].transpose(1, 2, 0).copy()


def _sampled(image: np.ndarray, places: Float[np.ndarray, "row column xy"]) -> np.ndarray:
    """What lies outside is far outside, so that places which have left the picture stay out."""
    x, y = cv2.split(places)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_CONSTANT, (-1e3, -1e3, -1e3))


def _within(places: Float[np.ndarray, "row column xy"]) -> Bool[np.ndarray, "row column"]:
    rows, columns = places.shape[:2]
    x = places[..., 0]
    y = places[..., 1]
    return np.asarray((x >= 0) & (x <= columns - 1) & (y >= 0) & (y <= rows - 1))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of two pictures' details. Two that have none agree."""
    noise = NOISE**2 * first.size + 1e-6
    shared, *energies = (np.vdot(a, b) + noise for a, b in ((first, second), (first, first), (second, second)))
    return float(shared / np.sqrt(np.prod(energies, dtype=float)))


def credit(video: VideoTexture, recording: VideoTexture, looks_ahead: bool) -> Credit:
    """The recording shows how much detail and continuity this view can have, so it is always credited in full.

    Most videos pass each test by a wide margin, and then the recording's flow is never needed.
    """
    if fault := _wrong_start(video, recording):
        return Credit(0, fault)
    detail = recording.details.std(axis=(1, 2))
    least_detail = PROTOCOL.least_detail * np.minimum(detail[1:], detail[0]) - NOISE / 10
    failures = {"has almost no detail": video.details[1:].std(axis=(1, 2)) < least_detail}
    if (video.agreements < PROTOCOL.least_continuity * WELL_FOLLOWED).any():
        least = PROTOCOL.least_continuity * np.minimum(recording.agreements, WELL_FOLLOWED)
        failures["does not go on from the one before"] = (video.agreements < least) & (recording.agreements > FOLLOWED)
    # Only ahead does the scene stay in view for long enough.
    if looks_ahead and (video.drifts > PROTOCOL.most_drift).any():
        most = np.maximum(PROTOCOL.most_drift, recording.drifts + PROTOCOL.most_drift / 2)
        failures["has dissolved into another scene"] = video.drifts > most
    firsts = {reason: 1 + int(failed.argmax()) for reason, failed in failures.items() if failed.any()}
    faults = [Credit(frame, f"frame {frame} {reason}") for reason, frame in firsts.items()]
    return min(faults, key=lambda fault: fault.frames, default=Credit(len(video.frames)))


def _wrong_start(video: VideoTexture, recording: VideoTexture) -> str | None:
    unlikeness = 1 - np.array([_correlation(video.details[0], detail) for detail in recording.details])
    nearest = int(unlikeness.argmin())
    # An autoencoder leaves its mark on the given frame, but brings it no closer to a later one.
    if unlikeness[nearest] < 1 - PROTOCOL.least_likeness and unlikeness[0] > 2 * unlikeness[nearest] + 0.01:
        return f"its first frame is not the given one, but is like the recording's frame {nearest}"
    return "its first frame is not the given one" if unlikeness[0] > 1 - PROTOCOL.least_likeness else None


def motion_features(video: VideoTexture, looks_right: bool) -> Float[np.ndarray, " feature"]:
    """The mean flow in six parts of the picture, over the first and the second half of the video.

    A view to the right is mirrored. Else, in the pool of all views, its running backwards would pass for a left view.
    """
    flows = video.flows[:, :, ::-1] * np.array([-1, 1], np.float32) if looks_right else video.flows
    halves = [half.mean(axis=0) for half in np.array_split(flows, 2) if len(half)]
    parts = [cv2.resize(half, (3, 2), interpolation=cv2.INTER_AREA) for half in (halves[0], halves[-1])]
    # Pixels a frame, compressed so that a wall that rushes past does not outweigh the slow road ahead.
    return np.asarray(np.arcsinh(2 * np.ravel(parts)))
