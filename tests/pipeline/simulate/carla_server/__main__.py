import os
import sys
import time
from pathlib import Path

from tests.pipeline.simulate.carla_server.transport import Transport
from tests.pipeline.simulate.carla_server.world import World

LIFETIME = 900  # seconds, should a test leave it behind

port = next(int(option.partition("=")[2]) for option in sys.argv if option.startswith("-carla-rpc-port="))
folder = Path(os.environ["CARLA_TEST_SERVER"])
with (folder / f"server-{os.getpid()}").open("w", buffering=1) as log:
    transport = Transport(port)
    world = World(folder, transport, log)
    end = time.monotonic() + LIFETIME
    while time.monotonic() < end:
        transport.serve(world, seconds=0.02)
        if world.pending_ticks or not world.synchronous:
            world.step()
