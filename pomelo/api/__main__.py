"""Usage: python -m pomelo.api HOME UNIX_SOCKET_FD TCP_SOCKET_FD"""

import logging
import socket
import sys

import uvicorn

from pomelo.api import app
from pomelo.api.peer import PeerProtocol
from pomelo.core.settings import Home
from pomelo.workers import serving
from pomelo.workers.http import Server

if __name__ == "__main__":
    serving.start_logging()
    logging.getLogger("mcp").setLevel(logging.WARNING)
    listeners = [socket.socket(fileno=int(number)) for number in sys.argv[2:]]
    for listener in listeners:
        listener.set_inheritable(False)
    config = uvicorn.Config(
        app.create(Home(sys.argv[1])),
        loop="uvloop",
        http=PeerProtocol,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=600,
    )
    Server(config).run(listeners)
