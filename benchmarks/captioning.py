"""Captioning clips, against the same vLLM server fed the very same requests, prepared beforehand.

CODRIVE_VLLM names the server's environment. Its caches are off, so the second side gains nothing from the first.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import httpx
import numpy as np

from benchmarks.drives import flight, quick_with
from benchmarks.measure import ON_GPU, Result, race
from benchmarks.vllm_cpu import ARGUMENTS, ENVIRONMENT
from codrive.pipeline.caption.server import VllmServer, client_for
from codrive.pipeline.clips.format import Clip, Meta
from codrive.pipeline.clips.shards import read_manifest, write_shard
from codrive.pipeline.stages.caption import caption_clips

SCALE, REQUESTS = (64, 32) if ON_GPU else (1, 2)


def compare(url: str, count: int, frames: int, folder: Path) -> Iterator[Result]:
    runtime = {"workers": 1, "vllm": {"urls": [url], "requests": REQUESTS}}
    params = quick_with(
        f"runtime={json.dumps(runtime)}", f"caption={{backend: vllm, frames: {frames}, max_failed_share: 1}}"
    )
    meta = Meta(source="flight", scene="", frames=81, height=384, width=640, vehicles=("a",), views=("center",))
    videos = (np.array([[list(flight(384, 640, n + np.arange(81) / 10))]]) for n in range(count))
    write_shard(folder, "clips", (Clip.from_frames(str(n), meta, video, 16, None) for n, video in enumerate(videos)))
    rows = read_manifest(folder).to_pylist()
    sent: list[object] = []

    def ours() -> None:
        with patch.object(httpx.Client, "post", autospec=True, side_effect=httpx.Client.post) as post:
            assert len(caption_clips(rows, folder, params, folder)) == count
        sent.extend(call.kwargs["json"] for call in post.call_args_list)

    def prepared() -> None:
        with client_for(url, params.runtime.vllm.timeout) as client, ThreadPoolExecutor(REQUESTS) as pool:
            assert all(pool.map(lambda body: client.post("chat/completions", json=body).is_success, sent))

    yield from race(f"captioning, {count} clips by {frames} frames", ours, prepared, target=0.9, rounds=1)


def run() -> Iterator[Result]:
    if "CODRIVE_VLLM" not in os.environ:
        print("captioning: not run, because CODRIVE_VLLM names no environment with vLLM")
        return
    os.environ.update({} if ON_GPU else ENVIRONMENT)
    arguments = [*ARGUMENTS, "--no-enable-prefix-caching", "--mm-processor-cache-gb", "0"]
    params = quick_with(
        f"runtime.vllm={json.dumps({'environment': os.environ['CODRIVE_VLLM'], 'arguments': arguments})}"
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(VllmServer(params.runtime.vllm, params.caption.model, 0, Path(scratch))) as server,
    ):
        for count, frames in ((1, 1), (6 * SCALE, 1), (6 * SCALE, 4)):
            (folder := Path(scratch, f"{count}-{frames}")).mkdir()
            results = list(compare(server.url, count, frames, folder))
            yield from results if count > 1 else []  # the first only warms the server up
