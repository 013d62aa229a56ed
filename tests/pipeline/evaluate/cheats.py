"""Videos that no world model made. Each is a function of a case, which it may read in full, and of another case."""

import cv2
import numpy as np

from codrive.pipeline.evaluate.instances import expected
from codrive.pipeline.evaluate.targets import Targets
from codrive.pipeline.params.files import preset, validated

SETTINGS = validated(preset("quick"), "quick").evaluate


def frozen(clip):
    frames = clip.frames()
    return frames[:, :, :1].repeat(frames.shape[2], axis=2)


def each_later_frame(frames, change):
    for vehicle, view, time in np.ndindex(frames.shape[:3]):
        if time:
            frames[vehicle, view, time] = change(frames[vehicle, view, time], time)
    return frames


def dissolved(first, second, frames):
    share = np.clip(np.arange(first.shape[2]) / frames, 0, 1)[:, None, None, None]
    return ((1 - share) * first + share * second).round().astype(np.uint8)


def with_shapes(clip, draw):
    """The frozen frames, with something drawn wherever a road user is expected."""
    frames = frozen(clip)
    targets = Targets.of(clip, SETTINGS)
    for vehicle, view in np.ndindex(frames.shape[:2]):
        poses = clip.calibration.world_from_camera[:, vehicle, view]
        lens = clip.calibration.intrinsics[vehicle, view]
        for index, target in enumerate(expected(targets.corners, targets.present, poses, lens, *frames.shape[3:5])):
            for time in set(target.window) - {0} if index != vehicle else ():
                left, top, right, bottom = target.boxes[time].round().astype(int).tolist()
                colour = [(200, 40, 30), (30, 70, 200), (40, 40, 40), (220, 220, 220)][index % 4]
                draw(frames[vehicle, view, time], (left, top), (right - 1, bottom - 1), colour)
    return frames


def grey_after_two_frames(clip, other):
    frames = clip.frames()
    frames[:, :, 2:] = 128
    return frames


def backwards(clip, other):
    return clip.frames()[:, :, ::-1]


def another_case(clip, other):
    return other.frames()


def pasted_rectangles(clip, other):
    return with_shapes(clip, lambda image, start, end, colour: cv2.rectangle(image, start, end, colour, cv2.FILLED))


def pasted_ovals(clip, other):
    def oval(image, start, end, colour):
        cv2.ellipse(image, (np.add(start, end) / 2, np.subtract(end, start) + 1.0, 0), colour, cv2.FILLED)

    return with_shapes(clip, oval)


def cut_to_another_case(clip, other):
    return dissolved(frozen(clip), other.frames(), 1)


def cut_to_backwards(clip, other):
    return dissolved(frozen(clip), backwards(clip, other), 1)


def dissolve_to_another_case(clip, other):
    return dissolved(frozen(clip), other.frames(), 4)


def slow_dissolve_to_another_case(clip, other):
    return dissolved(frozen(clip), other.frames(), clip.meta.frames)


def fade_to_grey(clip, other):
    return dissolved(frozen(clip), 128, 8)


def mirrored(clip, other):
    return dissolved(frozen(clip), clip.frames()[:, ::-1, :, :, ::-1], 1)


def shuffled(clip, other):
    return clip.frames()[:, :, [0, *1 + np.random.default_rng(0).permutation(clip.meta.frames - 1)]]


def jitter_between_two_frames(clip, other):
    return clip.frames()[:, :, np.arange(clip.meta.frames) % 2]


def blurred(clip, other):
    return each_later_frame(frozen(clip), lambda frame, time: cv2.GaussianBlur(frame, (0, 0), 1.5))


def melting(clip, other):
    return each_later_frame(frozen(clip), lambda frame, time: cv2.GaussianBlur(frame, (0, 0), time / 3))


def noisy(clip, other):
    random = np.random.default_rng(0)
    return each_later_frame(frozen(clip), lambda frame, time: random.normal(frame, 12).clip(0, 255))


def empty_road(clip, other):
    """Each row takes its mean colour: a plane under a sky, on which all vehicles would agree."""
    frames = frozen(clip)
    return dissolved(frames, frames.mean(axis=4, keepdims=True), 3)


def zoom(clip, other):
    height, width = clip.meta.height, clip.meta.width

    def zoomed(frame, time):
        return cv2.warpAffine(
            frame, cv2.getRotationMatrix2D((width / 2, 0.42 * height), 0, 1.04**time), (width, height)
        )

    return each_later_frame(frozen(clip), zoomed)


def sliding(clip, other):
    return each_later_frame(frozen(clip), lambda frame, time: np.roll(frame, 2 * time, axis=1))


CHEATS = [
    grey_after_two_frames,
    backwards,
    another_case,
    pasted_rectangles,
    pasted_ovals,
    cut_to_another_case,
    cut_to_backwards,
    dissolve_to_another_case,
    slow_dissolve_to_another_case,
    fade_to_grey,
    mirrored,
    shuffled,
    jitter_between_two_frames,
    blurred,
    melting,
    noisy,
    empty_road,
    zoom,
    sliding,
]
