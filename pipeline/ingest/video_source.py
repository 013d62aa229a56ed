"""The `video` source: finds video files and image folders, and the KITTI-style text files beside them."""

import re
from collections import defaultdict
from pathlib import Path

from codrive.pipeline.clips.recordings import VIDEOS
from codrive.pipeline.errors import UserError
from codrive.pipeline.files import file_stamps, visible_files
from codrive.pipeline.ingest.scenes import Recording

IMAGES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def find_recordings(root: Path) -> list[Recording]:
    if not root.exists():
        raise UserError(f"{root} does not exist.")
    root = root.absolute()
    top = root if root.is_dir() else root.parent
    files = visible_files(root) if root.is_dir() else [root]
    images: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() in IMAGES:
            images[path.parent].append(path)

    def recording(place: Path, frames: list[Path], folders: list[Path]) -> Recording:
        poses, calibration, times = (_beside(folders, name) for name in ("poses.txt", "calib.txt", "times.txt"))
        # KITTI's own download keeps sequences/00/image_2 and poses/00.txt apart.
        if frames and not poses and place.is_relative_to(top) and len(place.relative_to(top).parts) >= 3:
            poses = _beside([place.parents[2] / "poses"], f"{place.parent.name}.txt")
        used = [*(frames or [place]), *filter(None, (poses, calibration, times))]
        name = place.relative_to(top).as_posix() if place != top else top.name
        return Recording(
            name, None if frames else place, tuple(frames), poses, calibration, times, file_stamps(used, top)
        )

    recordings = [recording(path, [], [path.parent]) for path in files if path.suffix.lower() in VIDEOS]
    _refuse_shared_poses(recordings)
    for folder, frames in images.items():
        # KITTI keeps the text files one level above the images.
        recordings.append(
            recording(folder, sorted(frames, key=_natural_order), [folder, folder.parent][: 1 + (folder != top)])
        )
    if not recordings:
        raise UserError(
            f"{root} holds no video ({', '.join(sorted(VIDEOS))}) and no images ({', '.join(sorted(IMAGES))})."
        )
    return recordings


def _beside(folders: list[Path], name: str) -> Path | None:
    matches = (
        path for folder in folders for path in sorted(folder.glob("*.[tT][xX][tT]")) if path.name.lower() == name
    )
    return next(matches, None)


def _refuse_shared_poses(videos: list[Recording]) -> None:
    owners: dict[Path, str] = {}
    for video in videos:
        if video.poses and owners.setdefault(video.poses, video.name) != video.name:
            raise UserError(
                f"{video.poses} could belong to {owners[video.poses]} or to {video.name}.\n"
                "Give each posed video its own folder."
            )


def _natural_order(path: Path) -> list[str | int]:
    """2.png comes before 10.png."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]
