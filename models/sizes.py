"""Sizes that the model and the clips share. Every codec takes the first frame by itself, then groups of frames."""

TIME_STRIDE = 4
CAR_SIZE = (4.6, 1.9, 1.6)  # metres: length, width and height, where a clip does not say


def front_view(views: int) -> int:
    """Which of a vehicle's views looks ahead. Views are listed clockwise, with that one in the middle."""
    return views // 2


def latent_frames(frames: int) -> int:
    """How many latent frames hold this many video frames. The last one may be partly filled."""
    return (frames + TIME_STRIDE - 2) // TIME_STRIDE + 1


def video_frames(latents: int) -> int:
    return (latents - 1) * TIME_STRIDE + 1


def whole_frames(frames: int) -> int:
    """The most frames, up to this many, that fill their last latent frame."""
    return frames - (frames - 1) % TIME_STRIDE


def frames_of(latent_times: list[int]) -> list[int]:
    """The video frames that some latent frames hold."""
    return [frame for time in latent_times for frame in range(max(video_frames(time), 0), video_frames(time + 1))]
