"""The time axis that every codec shares: the first frame by itself, then groups of frames."""

TIME_STRIDE = 4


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
