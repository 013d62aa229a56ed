"""Waymo's v1 files without TensorFlow: TFRecord's framing, and the few protobuf fields that cameras and labels need."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from codrive.pipeline.core.errors import BadRecording

LONGEST_RECORD = 256 << 20  # bytes; a real one has about 5 MB
BOX_FIELDS = ("x", "y", "z", "width", "length", "height", "heading")
# Each field's number and type. A type in a list is repeated.
Messages = dict[str, dict[str, tuple[int, str | list[str]]]]
MESSAGES: Messages = {
    "Transform": {"values": (1, ["double"])},
    "Calibration": {"camera": (1, "int32"), "intrinsic": (2, ["double"]), "extrinsic": (3, "Transform")},
    "Context": {"calibrations": (2, ["Calibration"])},
    "Image": {"camera": (1, "int32"), "jpeg": (2, "bytes"), "pose": (3, "Transform"), "time": (5, "double")},
    "Box": {name: (number, "double") for number, name in enumerate(BOX_FIELDS, 1)},
    "Label": {"box": (1, "Box"), "kind": (3, "int32"), "id": (4, "string")},
    "Frame": {
        "context": (1, "Context"),
        "microseconds": (2, "int64"),
        "pose": (3, "Transform"),
        "images": (4, ["Image"]),
        "labels": (6, ["Label"]),
    },
}


def frame_class(messages: Messages) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="waymo.proto")
    fields = descriptor_pb2.FieldDescriptorProto
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for member, (number, kind) in members.items():
            label, kind = (fields.LABEL_REPEATED, kind[0]) if isinstance(kind, list) else (fields.LABEL_OPTIONAL, kind)
            typed: dict[str, Any] = {"type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=member, number=number, label=label, **typed)
    pool = DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


def checksum(data: bytes) -> bytes:
    crc = int(google_crc32c.value(data))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_frames(path: Path, messages: Messages = MESSAGES) -> Iterator[Any]:
    frame = frame_class(messages)
    with path.open("rb") as file:
        while header := file.read(12):
            at = file.tell() - len(header)
            length = int.from_bytes(header[:8], "little")
            if checksum(header[:8]) != header[8:]:
                raise BadRecording(f"it is damaged at byte {at:,}, or not a TFRecord file")
            if length > LONGEST_RECORD:
                raise BadRecording(f"it has a record of {length:,} bytes, and the limit is {LONGEST_RECORD:,}")
            if checksum(record := file.read(length)) != file.read(4):
                raise BadRecording(f"its record at byte {at:,} is damaged or cut short")
            try:
                yield frame.FromString(record)
            except DecodeError as error:
                raise BadRecording("its records are not frames of Waymo's Perception dataset") from error
