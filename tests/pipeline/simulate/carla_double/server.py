#!/usr/bin/env python3
import os
import socket
import sys
import time
from pathlib import Path

Path(os.environ["CARLA_DOUBLE"], f"server-{os.getpid()}").write_text(" ".join(sys.argv[1:]))
port = next(int(option.partition("=")[2]) for option in sys.argv if option.startswith("-carla-rpc-port="))
time.sleep(0.3)
with socket.create_server(("127.0.0.1", port)) as listener:
    listener.settimeout(300)
    while True:
        with listener.accept()[0] as connection:
            request = connection.recv(16)
            if request == b"crash":
                os._exit(139)
            if request == b"hang":
                time.sleep(300)
            if request:
                connection.sendall(b"ok")
