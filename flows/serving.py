"""`codrive serve`: a Prefect server on loopback, and this workspace's deployments on it."""

import os
import sys
from pathlib import Path

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.processes import listening, start_watched, wait_until

STARTUP = 120  # seconds


def serve_workspace(port: int) -> None:
    if not Path("dvc.yaml").exists():
        raise UserError("this folder is not a workspace. Make one with `codrive init`.")
    if listening(port):
        raise UserError(f"port {port} is in use. Choose another with --port.")
    address = f"http://127.0.0.1:{port}"
    # Prefect reads these when it is imported.
    os.environ.setdefault("PREFECT_HOME", str(Path(".codrive/prefect").absolute()))
    os.environ.update(
        PREFECT_API_URL=f"{address}/api",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        DO_NOT_TRACK="1",
        # By default any web page open in the user's browser may call the server, and so start runs.
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=address,
    )
    Path(os.environ["PREFECT_HOME"]).mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with start_watched(command, grace=10) as server:
        from prefect import serve
        from prefect.deployments.runner import EntrypointType, RunnerDeployment

        from codrive.flows.pipelines import FLOWS

        if not wait_until(lambda: listening(port), STARTUP, server):
            raise UserError("the Prefect server did not start; its messages are above.")
        print(f"To start a run:\n  PREFECT_API_URL={address}/api prefect deployment run pipeline/local", flush=True)
        deployments = [
            RunnerDeployment.from_flow(flow, "local", entrypoint_type=EntrypointType.MODULE_PATH) for flow in FLOWS
        ]
        serve(*deployments, limit=1, query_seconds=2, print_starting_message=False)
