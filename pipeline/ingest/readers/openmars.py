"""OpenMars: nuScenes' tables in v1.0/, under one root (multi-agent) or a root for each location (multi-traversal)."""

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.ingest.readers.nuscenes_tables import channel_names, open_recording, read_tables, stamp
from codrive.pipeline.ingest.scenes import RecordedScene, chosen_views
from codrive.pipeline.params.data import ClipSize, Source

CHANNELS = {
    "left": "CAM_FRONT_LEFT",
    "center": "CAM_FRONT_CENTER",
    "right": "CAM_FRONT_RIGHT",
    "side_left": "CAM_SIDE_LEFT",
    "side_right": "CAM_SIDE_RIGHT",
    "back": "CAM_BACK_CENTER",
}


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    found = [path for depth in range(4) for path in sorted(source.root.glob("*/" * depth + "v1.0/scene.json"))]
    if not found:
        raise UserError(f"{source.root} is not an OpenMars root: there is no v1.0/scene.json in or below it.")
    for root in (path.parents[1] for path in found):
        place = root.relative_to(source.root)
        listed = channel_names(root / "v1.0")
        present = [view for view, start in CHANNELS.items() if any(name.startswith(start) for name in listed)]
        views = chosen_views(present, source.views)
        unread = [view for view in present if view not in views]
        for row, channels in read_tables(root / "v1.0", methodcaller("startswith", tuple(map(CHANNELS.get, views)))):
            # In the multi-agent set, each channel ends in its vehicle's name.
            endings = [f"_{vehicle}" for vehicle in row.vehicle_list] or [""]
            vehicles = [{view: CHANNELS[view] + ending for view in views} for ending in endings]
            yield RecordedScene(
                name=(place / row.name).as_posix(),
                stamp=f"{stamp(root, channels)} {endings}",
                open=partial(open_recording, root, channels, vehicles, unread),
                group=None if row.vehicle_list else root.name,  # traversals of one place look alike
                camera_height=1.47,
                details={"vehicle_names": row.vehicle_list},
            )
