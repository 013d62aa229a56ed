"""Shared storage against a real S3 server on loopback."""

import secrets
import shutil
import subprocess
from dataclasses import dataclass

import httpx
import pytest
from pyarrow import fs

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.core.processes import start_watched, wait_until
from codrive.pipeline.runner.stores import SharedStore, open_storage
from codrive.pipeline.simulate import collection
from tests.pipeline.workspaces import Workspace
from tests.ports import free_port


@pytest.fixture(scope="session")
def minio(pytestconfig):
    environment = pytestconfig.rootpath / "build/minio"
    program = shutil.which("minio") or environment / "bin/minio"
    if not shutil.which(program):
        if not shutil.which("micromamba"):
            pytest.skip("needs minio, or micromamba to install it")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", environment, "-c", "conda-forge", "minio-server"], check=True
        )
    return program


@dataclass
class S3Server:
    address: str

    def url(self, path):
        return f"s3://{path}?endpoint_override={self.address}&scheme=http&region=us-east-1"

    def is_ready(self):
        try:
            return httpx.get(f"http://{self.address}/minio/health/cluster", trust_env=False).is_success
        except httpx.TransportError:
            return False


@pytest.fixture
def s3(minio, tmp_path, monkeypatch):
    """With one bucket, named bucket."""
    server = S3Server(f"127.0.0.1:{free_port()}")
    secret = secrets.token_hex(16)
    environment = {
        **dict.fromkeys(["MINIO_ROOT_USER", "AWS_ACCESS_KEY_ID"], "tester"),
        **dict.fromkeys(["MINIO_ROOT_PASSWORD", "AWS_SECRET_ACCESS_KEY"], secret),
        **dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE"], "off"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    (tmp_path / "s3/bucket").mkdir(parents=True)
    options = ["--address", server.address, "--certs-dir", str(tmp_path / "certs")]
    with start_watched([str(minio), "server", *options, str(tmp_path / "s3")], 1, stdout=subprocess.DEVNULL) as process:
        assert wait_until(server.is_ready, 60, process)
        yield server


def test_a_wrong_bucket_is_found_before_anything_is_filmed(s3, quick, monkeypatch):
    monkeypatch.setattr(collection, "open_simulator", lambda *_: pytest.fail("it began to film"))
    runtime = quick.runtime.model_copy(update={"collection": s3.url("bukcet/clips"), "workers": 1})
    with pytest.raises(UserError, match=r"bukcet.* cannot be written to"):
        collection.collect(quick.model_copy(update={"runtime": runtime}), "code")


def test_an_entry_that_has_lost_an_object_is_not_finished(s3, tmp_path):
    store = SharedStore(s3.url("bucket/clips"))
    store.require_writable()
    for entry in ("whole", "lost"):
        with store.publishing(entry) as folder:
            (folder / "shard.tar").write_text(entry)
            (folder / "manifest.parquet").write_text("rows")
    system, root = open_storage(store.url)
    system.delete_file(f"{root}/lost/shard.tar")
    assert store.entries() == {"whole"}
    (tmp_path / "copy").mkdir()
    store.fetch("whole", tmp_path / "copy")
    assert (tmp_path / "copy/shard.tar").read_text() == "whole"


@pytest.mark.slow
def test_ray_workers_collect_into_a_bucket_and_dvc_adopts_it(s3, workspace, finished):
    workspace.set(f"runtime.collection={s3.url('bucket/clips')}", "runtime.workers=2")
    workspace.run("codrive", "collect")
    workspace.run("rm", "-rf", "data/clips/simulated", ".codrive/state/simulate")
    workspace.run("codrive", "stage", "simulate")
    assert tree_hashes(workspace.root / "data/clips") == tree_hashes(finished.root / "data/clips")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_training_reads_its_data_from_a_bucket(s3, workspace, workers):
    def trained():
        workspace.run("codrive", "clean", "train-stage2")
        workspace.run("rm", "-rf", "outputs/stages/stage2", "outputs/logs/stage2")
        workspace.run("codrive", "stage", "train", "stage2")
        return tree_hashes(workspace.root / "outputs/stages/stage2")

    workspace.set(f"runtime.model_workers={workers}")
    expected = trained()
    system, root = open_storage(s3.url("bucket/data"))
    fs.copy_files(str(workspace.root / "data"), root, destination_filesystem=system)
    workspace.run("rm", "-rf", "data/clips", "data/latents")
    workspace.set(f"runtime.training.data={s3.url('bucket/data')}")
    assert trained() == expected


@pytest.mark.slow
def test_dvc_pushes_to_a_bucket_and_a_clone_pulls_from_it(s3, workspace, tmp_path):
    workspace.run("dvc", "remote", "add", "--default", "storage", "s3://bucket/dvc")
    workspace.run("dvc", "remote", "modify", "storage", "endpointurl", f"http://{s3.address}")
    workspace.commit()
    workspace.run("dvc", "push")
    workspace.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert tree_hashes(clone.root / "outputs/model") == tree_hashes(workspace.root / "outputs/model")
    assert clone.repro() == set()
