"""Answers `connect`, `load` and then any number of `film` requests, on the socket whose descriptor is the argument."""

import os
import signal
import socket
import sys
from contextlib import suppress

from .channel import Channel, Message
from .replay import Replay
from .script import ReplayScript, UnusableSeed
from .world import SynchronousWorld, connect


def load(request: Message, channel: Channel) -> SynchronousWorld:
    client = connect(request["host"], request["port"], request["startup_timeout"])
    client.set_timeout(request["timeout"])
    maps = [path.rpartition("/")[2] for path in client.get_available_maps()]
    channel.send("connected", version=client.get_server_version(), maps=maps)
    # Always a fresh world: a worker that failed has left its actors in the old one.
    town = channel.receive()["town"]
    client.set_timeout(request["startup_timeout"])
    world = client.load_world(town)
    traffic_manager = client.get_trafficmanager(request["traffic_manager_port"])
    client.set_timeout(request["timeout"])
    return SynchronousWorld(client, world, traffic_manager, request["timeout"])


def serve(channel: Channel) -> None:
    request = channel.receive()
    town = load(request, channel)
    # The parent has hung up, or has died and its watcher has sent SIGTERM.
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        town.set_step(request["step"])
        channel.send("loaded", opendrive=town.world.get_map().to_opendrive())
        while True:
            script = channel.receive()
            del script["kind"]
            try:
                cast = Replay(town, ReplayScript(**script), channel).film()
            except UnusableSeed as reason:
                channel.send("rejected", reason=str(reason))
            else:
                channel.send("filmed", **cast)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    town.leave()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    try:
        serve(channel)
    except RuntimeError as error:  # all of the client's errors are of this class
        channel.send("failed", reason=str(error))
    # The client's destructors would call a server that may have gone.
    os._exit(0)


if __name__ == "__main__":
    main()
