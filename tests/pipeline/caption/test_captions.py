import base64
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks.vllm_cpu import ARGUMENTS, ENVIRONMENT
from codrive.pipeline.caption.captioner import Question
from codrive.pipeline.caption.local import LocalModel
from codrive.pipeline.caption.supplied import supplied_captions
from codrive.pipeline.clips.prompts import without_motion
from codrive.pipeline.clips.shards import read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import listening
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.runner.stage import Context
from codrive.pipeline.stages import caption as stage
from tests.pipeline.ingest.recordings import numbered_frames, write_video


class Chat(BaseHTTPRequestHandler):
    """Gives the answers that a test has lined up, then a plain one."""

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {})

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.headers["Authorization"] != self.server.key:
            return self.reply(401, {})
        text, reason = self.server.answers.pop(0) if self.server.answers else ("A wet street.", "stop")
        return reason and self.reply(200, {"choices": [{"message": {"content": text}, "finish_reason": reason}]})

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.requests, server.answers, server.key = [], [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def caption_with(folder, *overrides):
    params = validated(with_overrides(preset("quick"), ["caption.backend=vllm", "runtime.workers=1", *overrides]), "")
    (folder / "state").mkdir(exist_ok=True)
    return stage.caption_clips(read_manifest(folder / "out").to_pylist(), folder / "out", params, folder / "state")


@pytest.fixture
def caption(tmp_path, ingest, server):
    write_video(tmp_path / "in/a.mp4", numbered_frames(18))
    ingest(tmp_path / "in")
    remote = f"runtime.vllm={{urls: ['http://127.0.0.1:{server.server_port}'], requests: 1}}"
    return lambda *overrides: [(row["caption"], row["failure"]) for row in caption_with(tmp_path, remote, *overrides)]


def test_frames_are_spread_over_the_clip_and_sent_as_images(caption, server):
    assert caption("caption.frames=3") == [("A wet street.", None)] * 2
    *images, text = server.requests[0]["messages"][0]["content"]
    jpegs = [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in images]
    greys = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0)[-5, 40] for jpeg in jpegs]
    assert [round((grey - 20.0) / 18) for grey in greys] == [1, 4, 7]
    assert text["text"].startswith("Describe")


def test_bad_answers_are_retried_then_reported_and_not_cached(caption, server):
    for first_clips in [("A long", "length"), (None, "stop"), ("Fog. The car turns left.", "stop")]:
        server.answers += [first_clips, ("I'm sorry, I can't help.", "stop")]
    assert caption() == [("Fog.", None), ("", "refused")]
    assert [request["max_tokens"] for request in server.requests] == [40, 40, 80, 40, 80, 40]
    assert caption() == [("Fog.", None), ("A wet street.", None)]
    assert len(server.requests) == 7


def test_too_many_failures_stop_the_stage(caption, server):
    server.answers = [("", "stop")] * 6
    with pytest.raises(UserError, match=r"2 of 2 clips got no caption \(2 empty\)"):
        caption()


def test_captions_are_cached_by_model_and_prompt(caption, server):
    for overrides, asked in (([], 2), (["caption.prompt=What?"], 4), (["caption.model=other"], 6), ([], 6)):
        caption(*overrides)
        assert len(server.requests) == asked


def test_a_dropped_connection_is_survived(caption, server):
    server.answers = [("", None)]
    assert caption() == [("A wet street.", None)] * 2


def test_the_key_comes_from_the_environment_and_is_written_nowhere(caption, server, monkeypatch, tmp_path):
    server.key = "Bearer hunter2"
    with pytest.raises(UserError, match="VLLM_API_KEY"):
        caption()
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    assert caption() == [("A wet street.", None)] * 2
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "text",
    [
        'name,caption\na.mp4,"Fog, at dusk."\n',
        "\ufeffMy captions\r\n\r\nCaption;Name\r\nFog, at dusk.;video/A\r\n;\r\n",
    ],
)
def test_a_file_captions_a_recording_and_a_clips_own_line_wins(tmp_path, ingest, text):
    write_video(tmp_path / "in/a.mp4", numbered_frames(18))
    write_video(tmp_path / "in/b.mp4", numbered_frames(9))
    first, second, _ = (clip.id for clip in ingest(tmp_path / "in"))
    own = f"Rain.;{second}" if ";" in text else f"{second},Rain."
    (file := tmp_path / "captions.csv").write_text(text + own)
    rows = read_manifest(tmp_path / "out").to_pylist()
    assert supplied_captions(file, rows) == {first: "Fog, at dusk.", second: "Rain."}

    file.write_text("name,caption\nc.mp4,Snow.")
    with pytest.raises(UserError, match=r"names no clip.* c\.mp4"):
        supplied_captions(file, rows)


def test_without_a_back_end_only_the_files_captions_are_given(tmp_path, ingest):
    write_video(tmp_path / "in/a.mp4", numbered_frames(9))
    write_video(tmp_path / "in/b.mp4", numbered_frames(9))
    ingest(tmp_path / "in", out=layout.REAL_CLIPS)
    (tmp_path / "captions.csv").write_text("name,caption\nb,Fog.")
    changes = ["caption={backend: none, file: captions.csv, model: no/such-model}"]
    stage.run(Context(validated(with_overrides(preset("quick"), changes), ""), "", tmp_path / "state", "code"))
    assert pq.read_table(layout.CAPTIONS)["caption"].to_pylist() == ["", "Fog."]


@pytest.mark.slow
def test_a_batch_gives_each_clip_the_caption_that_it_gets_alone(quick):
    model = LocalModel(quick.caption.model_copy(update={"prompt": "What colour is this picture?"}), "cpu")
    pictures = [np.full((48, 80, 3), colour, np.uint8) for colour in ([0, 0, 255], [0, 160, 0])]
    questions = [Question(lambda picture=picture: [picture], 12) for picture in pictures]
    together = model.ask(questions, 0, 0)
    assert together == [model.ask([question], 0, 0)[0] for question in questions]
    assert "blue" in together[0].text.lower()
    assert "green" in together[1].text.lower()


def test_only_the_manoeuvre_is_dropped():
    scenery = "A car is driving down a highway, with a stop sign, a left turn lane, a speed limit and an overpass."
    assert without_motion(scenery) == scenery
    for clause in ("It makes a left turn.", "We are going straight.", "The vehicle comes to a stop."):
        assert without_motion(f"Night. {clause}") == "Night."


@pytest.mark.vllm
def test_a_real_server_captions_the_dash_camera_and_is_restarted(tmp_path, ingest, samples, monkeypatch):
    for setting in ENVIRONMENT.items():
        monkeypatch.setenv(*setting)
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    monkeypatch.setattr(stage, "ROUNDS", 1)
    ingest(samples / "dashcam", "clips={frames: 17, height: 384, width: 640, crf: 16}")
    settings = json.dumps({"environment": os.environ["CODRIVE_VLLM"], "arguments": ARGUMENTS, "requests": 2})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(caption_with, tmp_path, f"runtime.vllm={settings}")
        while not (running.done() or list(tmp_path.glob("state/batches/[!.]*"))):
            time.sleep(0.05)
        killed = [child for child in psutil.Process().children() if "vllm" in " ".join(child.cmdline())]
        for process in killed:
            process.kill()
        rows = running.result()
    assert len(killed) == 1
    assert len(rows) == 5
    assert all(any(word in row["caption"].lower() for word in ("road", "highway", "clear", "sunny")) for row in rows), (
        rows
    )
    assert not listening(8100)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
