"""No edit of code reruns a costly stage, so an edit that changes what one makes must raise its version."""

import json

import pytest

from codrive.pipeline.clips import video
from tests.stored.content import MAKERS, VERSIONS, differences, record_path

RENEW = "run `python -m tests.stored.content`"


def changed_keys(stage, folder):
    recorded = json.loads(record_path(stage).read_text())
    assert recorded.pop("version") == VERSIONS[stage], f"The version of {stage} was raised: {RENEW}."
    return differences(recorded, MAKERS[stage](folder))


@pytest.mark.parametrize("stage", VERSIONS)
def test_content_is_that_of_its_version(tmp_path, stage):
    advice = f"If that is meant, raise CONTENT_VERSIONS['{stage}'] in pipeline/runner/fingerprints.py and {RENEW}."
    if stage == "simulate":
        advice += " If only the built-in simulator's clips change, raise its RENDERER_VERSION instead."
    assert changed_keys(stage, tmp_path) == [], advice


def test_another_video_encoder_is_no_change_and_other_frames_are(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "SHORTCUTS", "bframes=3:subme=7")
    assert changed_keys("ingest", tmp_path / "encoder") == []
    monkeypatch.setattr(
        "codrive.pipeline.ingest.cutting.encode_planes", lambda frames, crf: video.encode_planes(frames[::-1], crf)
    )
    assert any(key.endswith("pixels") for key in changed_keys("ingest", tmp_path / "frames"))
