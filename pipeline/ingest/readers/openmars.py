"""OpenMars: nuScenes' tables in v1.0/, under one root (multi-agent) or a root for each location (multi-traversal)."""

from collections.abc import Iterator
from functools import partial

from codrive.pipeline.clips.format import VIEWS
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.ingest.readers.nuscenes_tables import open_rigs, read_tables, stamp
from codrive.pipeline.ingest.scenes import RecordedScene
from codrive.pipeline.params.data import ClipSize, Source


def scenes(source: Source, _: ClipSize) -> Iterator[RecordedScene]:
    found = [path for depth in range(4) for path in sorted(source.root.glob("*/" * depth + "v1.0/scene.json"))]
    if not found:
        raise UserError(f"{source.root} is not an OpenMars root: there is no v1.0/scene.json in or below it.")
    for root in (path.parents[1] for path in found):
        place = root.relative_to(source.root)
        for row, channels in read_tables(root / "v1.0", lambda channel: channel.startswith("CAM_FRONT_")):
            # In the multi-agent set, each channel ends in its vehicle's name.
            endings = [f"_{vehicle}" for vehicle in row.vehicle_list] or [""]
            vehicles = [{view: f"CAM_FRONT_{view.upper()}{ending}" for view in VIEWS} for ending in endings]
            yield RecordedScene(
                name=(place / row.name).as_posix(),
                stamp=f"{stamp(root, channels)} {endings}",
                open=partial(open_rigs, root, channels, vehicles),
                group=None if row.vehicle_list else root.name,  # traversals of one place look alike
                camera_height=1.47,
                details={"vehicle_names": row.vehicle_list},
            )
