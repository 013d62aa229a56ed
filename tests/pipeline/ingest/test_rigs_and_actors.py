"""Every camera of a dataset, and its labelled road users."""

import gzip
import os
import pickle
import sys
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codrive.pipeline.core.errors import UserError
from tests.pipeline.ingest import datasets
from tests.pipeline.ingest.datasets import CAR_SIZE, Drive, leading_car
from tests.pipeline.ingest.test_readers import ONE_FRAME, misses

ALL_VIEWS = {
    "nuscenes": (datasets.write_nuscenes, ("back", "back_left", "left", "center", "right", "back_right")),
    "waymo": (datasets.write_waymo_v1, ("side_left", "left", "center", "right", "side_right")),
    "pandaset": (datasets.write_pandaset, ("back", "side_left", "left", "center", "right", "side_right")),
    "logs": (datasets.write_logs, ("back", "left", "center", "right")),
}


@pytest.mark.parametrize("kind", ALL_VIEWS)
def test_every_camera_is_read_in_clockwise_order_or_named(tmp_path, ingest, capsys, kind):
    write, views = ALL_VIEWS[kind]
    drives = write(tmp_path / "in", views=views)
    (clip,) = ingest(tmp_path / "in", "clips={height: 128, width: 208}", f"sources.{kind}.views=all", kind=kind)
    assert clip.meta.views == views
    assert views[clip.meta.front] == "center"
    found = list(misses(clip, drives))
    assert len(found) > 15 * len(views) * len(drives)
    assert max(found) < 0.3
    assert "not read" not in capsys.readouterr().err

    (clip,) = ingest(tmp_path / "in", kind=kind, out="front")
    assert clip.meta.views == ("left", "center", "right")
    assert f"the cameras {', '.join(sorted(set(views) - set(clip.meta.views)))} are not read" in capsys.readouterr().err


def test_real_cameras_keep_their_own_lenses(samples, ingest):
    (clip,) = ingest(samples / "pandaset", ONE_FRAME, "sources.pandaset.views=all", kind="pandaset")
    assert clip.meta.views == ("back", "center")
    back, center = clip.calibration.intrinsics[0, :, 0, 0]
    assert center / back == pytest.approx(1970 / 933, rel=0.1)


def test_real_waymo_labels_stand_on_the_road(samples, ingest):
    (clip,) = ingest(samples / "waymo", ONE_FRAME, "sources.waymo.views=all", kind="waymo")
    assert len(clip.meta.views) == 5
    actors = clip.actors
    cars = actors.kinds == "car"
    assert np.median(actors.sizes[cars], axis=0) == pytest.approx([4.5, 2.0, 1.6], abs=0.3)
    camera = clip.calibration.world_from_camera[0, 0, clip.meta.front, :3, 3]
    near = np.linalg.norm(actors.poses[0, :, :3] - camera, axis=1) < 20
    assert np.median(camera[2] - actors.poses[0, near, 2]) == pytest.approx(2.12, abs=0.25)


def write_nuscenes(root):
    datasets.write_nuscenes(root, labelled=True)
    return Drive(), 1533151603


def write_waymo_v1(root):
    datasets.write_waymo_v1(root, labelled=True)
    return Drive(), 1.55e9


def write_waymo_v2(root):
    (drive,) = datasets.write_waymo_v2(root)
    boxes = []
    poses = []
    for time in np.arange(10) / 10:
        key = {"key.frame_timestamp_micros": round((1.55e9 + time) * 1e6)}
        vehicle = drive.vehicle(time + 0.05)
        centre, heading = datasets.leading_car_from(vehicle, drive, time + 0.05)
        values = {"type": 1, "box.heading": heading}
        for axis, place, size in zip("xyz", centre, CAR_SIZE, strict=True):
            values |= {f"box.center.{axis}": place, f"box.size.{axis}": size}
        named = {f"[LiDARBoxComponent].{name}": value for name, value in values.items()}
        boxes.append(key | {"key.laser_object_id": "a"} | named)
        poses.append(key | {"[VehiclePoseComponent].world_from_vehicle.transform": vehicle.ravel()})
    for component, rows in (("lidar_box", boxes), ("vehicle_pose", poses)):
        (root / "training" / component).mkdir()
        pq.write_table(pa.Table.from_pylist(rows), root / "training" / component / "123_10_000_30_000.parquet")
    return drive, 1.55e9


def pickled_table(columns):
    """As pandas 1.0 pickled a DataFrame, with one block for each column."""
    module = types.ModuleType("pandas.published")
    module.Pickled = type("Pickled", (), {"__module__": module.__name__, "__reduce__": lambda self: self.parts})

    def pickled(arguments=(), state=None):
        instance = module.Pickled()
        instance.parts = module.Pickled, arguments, state
        return instance

    blocks = [np.array([values], object) for values in columns.values()]
    indexes = [pickled((None, {"data": np.array([name], object)})) for name in columns]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        return gzip.compress(pickle.dumps(pickled(state={"_data": pickled(state=([], blocks, indexes, {}))}), 3))


def write_pandaset(root):
    (drive,) = datasets.write_pandaset(root)
    times = np.arange(10) / 10 + 0.05
    datasets.save(root / "001/lidar/timestamps.json", (1557539924.5 + times).tolist())
    length, width, height = CAR_SIZE
    for index, time in enumerate(times):
        x, y, z, yaw = leading_car(drive, time).tolist()
        car = {"position.x": x, "position.y": y, "position.z": z + height / 2, "yaw": yaw - np.pi / 2}
        car |= {"dimensions.x": width, "dimensions.y": length, "dimensions.z": height}
        columns = {name: [value] * 3 for name, value in car.items()}
        columns |= {"uuid": ["a", "b", "c"], "label": ["Car", "Car", "Cones"]}
        columns |= {"cuboids.sensor_id": [0, 1, -1], "cuboids.sibling_id": ["b", "a", "-"]}
        datasets.save(root / f"001/annotations/cuboids/{index:02d}.pkl.gz", pickled_table(columns))
    return drive, 1557539924.5


def write_logs(root, header="heading", unit=np.degrees):
    drive, _ = datasets.write_logs(root)
    lines = [f"time,id,kind,x,y,z,{header},length,width,height"]
    for time in np.arange(-1, 7) / 5:
        *place, yaw = leading_car(drive, time)
        lines.append(",".join(map(str, [time, "lead", "Car", *place, unit(yaw), *CAR_SIZE])))
    datasets.save(root / "crossing/actors.csv", "\n".join(lines).encode())
    return drive, 0


@pytest.mark.parametrize("write", [write_nuscenes, write_waymo_v1, write_waymo_v2, write_pandaset, write_logs])
def test_a_labelled_car_is_where_it_was_at_each_frame(tmp_path, ingest, write):
    drive, epoch = write(tmp_path / "in")
    (clip,) = ingest(tmp_path / "in", kind=write.__name__.split("_")[1])
    actors = clip.actors
    assert actors.kinds.tolist() == ["car"]
    assert actors.sizes[0] == pytest.approx(CAR_SIZE)
    assert actors.present.all()
    errors = actors.poses[:, 0] - [
        leading_car(drive, time - epoch) for time in clip.meta.details["source_times"]["a_center"]
    ]
    assert np.abs(errors[1:, :3]).max() < 0.07  # a chord of the bend
    assert np.abs(np.angle(np.exp(1j * errors[:, 3]))).max() < 0.02


def test_a_dataset_without_labels_has_no_actors_rather_than_none_in_view(tmp_path, ingest):
    datasets.write_waymo_v1(tmp_path / "in")
    assert ingest(tmp_path / "in", kind="waymo")[0].actors is None


def test_headings_in_radians_must_say_so(tmp_path, ingest):
    write_logs(tmp_path / "in", unit=float)
    with pytest.raises(UserError, match="do not drive forward"):
        ingest(tmp_path / "in", kind="logs")
    drive, _ = write_logs(tmp_path / "in", "yaw (rad)", float)
    (clip,) = ingest(tmp_path / "in", kind="logs", out="named")
    assert clip.actors.poses[0, 0] == pytest.approx(leading_car(drive, 0))


def test_pandasets_pickles_cannot_call_anything(tmp_path, ingest):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_pandaset(tmp_path / "in")
    (tmp_path / "in/001/annotations/cuboids/00.pkl.gz").write_bytes(gzip.compress(pickle.dumps(MakesAFolder())))
    with pytest.raises(UserError, match="no part of a table"):
        ingest(tmp_path / "in", kind="pandaset")
    assert not (tmp_path / "made").exists()
