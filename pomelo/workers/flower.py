"""Flower, behind the node's token. Usage: python -m pomelo.workers.flower HOME SOCKET_FD"""

import socket
import sys

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado.httpserver import HTTPServer

from pomelo.core.settings import Home
from pomelo.store.celery_app import app
from pomelo.workers import serving

USER = "pom"


def main(home: Home, listener: socket.socket) -> None:
    options.basic_auth = [f"{USER}:{home.token}"]
    options.max_tasks = 20_000
    flower = Flower(capp=app, options=options, **settings)
    flower.events.start()
    listener.setblocking(False)
    HTTPServer(flower).add_sockets([listener])
    flower.started = True
    flower.update_workers()
    flower.io_loop.start()


if __name__ == "__main__":
    serving.start_logging()
    main(Home(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
