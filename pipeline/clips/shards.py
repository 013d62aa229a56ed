"""A set of clips: WebDataset shards, and a manifest that says where each clip is."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from codrive.pipeline.clips.format import FORMAT_VERSION, Clip
from codrive.pipeline.core.errors import UserError, check_version
from codrive.pipeline.core.files import file_hash, link

MANIFEST = "manifest.parquet"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "source": pa.string(),
        "scene": pa.string(),
        "frames": pa.int32(),
        "height": pa.int32(),
        "width": pa.int32(),
        "vehicles": pa.int32(),
        "views": pa.int32(),
        "posed": pa.bool_(),
        "split": pa.string(),
        "still": pa.bool_(),
        "description": pa.string(),
        "shard": pa.string(),
        "shard_hash": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "checksum": pa.uint32(),
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)
PLACE = ["shard", "shard_hash", "offset", "size", "checksum"]
Row = dict[str, Any]


def _checked_span(file: BinaryIO, name: object, row: Row) -> bytes:
    file.seek(row["offset"])
    span = file.read(row["size"])
    if crc32(span) != row["checksum"]:
        raise UserError(
            f"{name} is damaged or cut short, at {row['id']}.\nRestore it with `dvc pull --force`, or make it again: "
            "`codrive clean STAGE`, then `dvc repro --force --single-item STAGE`."
        )
    return span


def read_sample(file: BinaryIO, name: object, row: Row) -> dict[str, Any]:
    """One sample, by its byte range. Training draws its samples so, and can therefore resume at any step."""
    span = _checked_span(file, name, row)
    sample: dict[str, Any] = {"__key__": row["id"]}
    with tarfile.open(fileobj=io.BytesIO(span), mode="r:") as members:
        for member in members:
            suffix = member.name.partition(".")[2]
            sample[suffix] = span[member.offset_data : member.offset_data + member.size]
    return sample


def write_indexed_shard(folder: Path, name: str, samples: Iterable[tuple[Row, Mapping[str, Any]]]) -> None:
    """Make `folder` a set with one shard, or none if there are no samples. The same samples give the same bytes."""
    path = folder / f"{name}.tar"
    rows = []
    # Not through webdataset, which imports torch: seconds and half a gigabyte for each simulator worker.
    with tarfile.open(path, "w") as shard:
        for row, sample in samples:
            start = shard.offset
            for suffix in sorted(sample.keys() - {"__key__"}):
                member = tarfile.TarInfo(f"{sample['__key__']}.{suffix}")
                member.size = len(sample[suffix])
                shard.addfile(member, io.BytesIO(sample[suffix]))
            rows.append(row | {"offset": start, "size": shard.offset - start})
    with path.open("rb") as file:
        for row in rows:
            row["checksum"] = crc32(file.read(row["size"]))
    place = {"shard": path.name, "shard_hash": file_hash(path)}
    pq.write_table(pa.Table.from_pylist([row | place for row in rows], SCHEMA), folder / MANIFEST)
    if not rows:
        path.unlink()


def write_shard(folder: Path, name: str, clips: Iterable[Clip]) -> None:
    def row(clip: Clip) -> Row:
        counts = {"vehicles": len(clip.meta.vehicles), "views": len(clip.meta.views)}
        return (
            clip.meta.model_dump(exclude={"details"}) | counts | {"id": clip.id, "posed": clip.calibration is not None}
        )

    write_indexed_shard(folder, name, ((row(clip), clip.to_sample()) for clip in clips))


def merge_sets(parts: Iterable[Path], out: Path) -> int:
    """Link the parts' shards into `out`, write its manifest last, and return the number of clips."""
    out.mkdir(parents=True, exist_ok=True)
    tables = [SCHEMA.empty_table()]
    for part in parts:
        tables.append(read_manifest(part))
        for shard in part.glob("*.tar"):
            link(shard, out / shard.name)
    manifest = pa.concat_tables(tables).combine_chunks()
    pq.write_table(manifest, out / MANIFEST)
    return len(manifest)


def read_manifest(folder: Path) -> pa.Table:
    if not (folder / MANIFEST).exists():
        raise UserError(f"{folder} is not a set of clips: it has no {MANIFEST}.")
    try:
        table = pq.ParquetFile(folder / MANIFEST).read()
        table.select(SCHEMA.names)  # raises if one is missing
        check_version(int(table.schema.metadata[b"format_version"]), FORMAT_VERSION, folder)
        names = pc.binary_join_element_wise(table["id"], table["shard"], " ")
    except (pa.ArrowException, KeyError, TypeError) as error:
        raise UserError(f"{folder / MANIFEST} is damaged, or not a manifest of clips.") from error
    # They become the names of files, and a set may come from anyone.
    if pc.any(pc.invert(pc.match_substring_regex(names, r"^[\w-]+ [\w-]+\.tar$"))).as_py():
        raise UserError(f"{folder / MANIFEST} has an id or a shard that is not a plain name.")
    return table


def rows_by_shard(folder: Path) -> dict[str, list[Row]]:
    shards: dict[str, list[Row]] = {}
    for row in chain.from_iterable(batch.to_pylist() for batch in read_manifest(folder).to_batches(4096)):
        shards.setdefault(row["shard"], []).append(row)
    return shards


def read_clip(folder: Path, row: Row) -> Clip:
    with (folder / row["shard"]).open("rb") as file:
        return Clip.from_sample(read_sample(file, file.name, row))


def stream_clips(folder: Path, rows: Sequence[Row]) -> Iterator[Clip]:
    """Clips of one shard, read front to back through WebDataset. Each is checked against its CRC on the way."""
    from webdataset.tariterators import group_by_keys, tar_file_expander  # imports torch

    with (folder / rows[0]["shard"]).open("rb") as file:
        spans = ({"url": file.name, "stream": io.BytesIO(_checked_span(file, file.name, row))} for row in rows)
        yield from map(Clip.from_sample, group_by_keys(tar_file_expander(spans)))


def read_clips(folder: Path) -> Iterator[Clip]:
    return (read_clip(folder, row) for rows in rows_by_shard(folder).values() for row in rows)
