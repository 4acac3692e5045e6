"""Flower, behind the node's token and linked to the app. Usage: python -m pomelo.workers.flower HOME SOCKET_FD"""

import base64
import json
import logging
import re
import socket
import sys
from contextlib import suppress
from importlib.resources import files
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado import template, web
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop

from pomelo.core import browser_tokens, rpc
from pomelo.core.settings import Home
from pomelo.store import overview
from pomelo.store.connection import Store
from pomelo.store.queue import task_log
from pomelo.store.queue.celery_app import app
from pomelo.workers import serving
from pomelo.workers.flower_events import FlowerEvents, shown

USER = "pom"
SCRIPT = files("pomelo.workers").joinpath("flower.js").read_text("utf-8")
_GIVES_RESULTS = re.compile(r"/api/task/(result|apply)/")


class GuardedFlower(Flower):  # type: ignore[misc]
    """Flower alone would leave its metrics open, and hand out whole results."""

    def __init__(self, home: Home, store: Store, **more: Any) -> None:
        super().__init__(**more)
        self.home, self.store = home, store
        self._inspected, self.inspector._on_update = self.inspector._on_update, self._without_secrets

    def find_handler(self, request: HTTPServerRequest, **more: Any) -> Any:
        if request.path == "/sign-in":
            return self.get_handler_delegate(request, SignIn)
        given = _password(request.headers.get("Authorization", ""))
        if browser_tokens.is_token(self.home, given) or browser_tokens.is_valid(self.home, "flower", given):
            request.headers["Authorization"] = f"Basic {base64.b64encode(options.basic_auth[0].encode()).decode()}"
        elif request.path != "/healthcheck":
            return self.get_handler_delegate(request, Refusal, {"status": 401})
        if _GIVES_RESULTS.match(request.path):
            return self.get_handler_delegate(request, Refusal, {"status": 403})
        return super().find_handler(request, **more)

    def _without_secrets(self, worker: str, method: str, response: Any) -> None:
        """Celery reports a socket URL's password as the broker's host name, and one in a query as it is."""
        if method == "stats":
            response["broker"] = {"transport": response["broker"]["transport"]}
        elif method == "conf":
            response = {name: value for name, value in response.items() if "://" not in str(value)}
        elif method in ("active", "reserved", "scheduled"):
            for task in (entry.get("request", entry) for entry in response):
                task |= shown(task)
        self._inspected(worker, method, response)


class Refusal(web.RequestHandler):
    def initialize(self, status: int) -> None:
        self.set_status(status)

    def check_xsrf_cookie(self) -> None:
        pass

    def prepare(self) -> None:
        if self.get_status() == 403:
            self.finish("Results can hold an agent's words, so Flower gives none. Use `pom agent read`.\n")
            return
        self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        self.finish(f"Sign in as {USER}, with the password that `pom token` prints.\n")


class SignIn(web.RequestHandler):
    """Trades a code from the app for basic credentials, which a browser sends to this port alone."""

    application: GuardedFlower

    def get(self) -> None:
        home, code = self.application.home, self.get_argument("code", "")
        if not (browser_tokens.is_valid(home, "link", code) and overview.use_link(self.application.store, code)):
            return self.redirect("/tasks")
        self.set_header("Cache-Control", "no-store")
        script = _script("signIn", USER, browser_tokens.issue(home, "flower"))
        return self.write(f"<!doctype html><title>Flower</title>{script}")


class LinkedTemplates(template.Loader):
    def __init__(self, app_url: str) -> None:
        super().__init__(settings["template_path"])
        self._links = _script("linkToApp", app_url)

    def _create_template(self, name: str) -> template.Template:
        text = files("flower").joinpath("templates", name).read_text("utf-8")
        return template.Template(text.replace("</body>", f"{self._links}</body>"), name=name, loader=self)


def _script(function: str, *arguments: str) -> str:
    return f"<script>{SCRIPT}\n{function}(...{json.dumps(arguments)});</script>"


def _password(authorization: str) -> str:
    scheme, _, value = authorization.partition(" ")
    with suppress(ValueError):
        return base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value
    return ""


def main(home: Home, listener: socket.socket) -> None:
    options.basic_auth = [f"{USER}:{home.token}"]
    options.tasks_columns = "name,args,state,result,received,runtime,worker,uuid"
    store, loop = Store(home.redis_url), IOLoop.current()
    # Pomelo's workers always send events, so Flower need not ask them to every few seconds.
    story = FlowerEvents(app, loop, enable_events=False, max_tasks_in_memory=task_log.KEPT)
    loader = LinkedTemplates(rpc.call(home, "supervisor", "status")["api_url"])
    flower = GuardedFlower(home, store, capp=app, options=options, events=story, template_loader=loader, **settings)
    listener.setblocking(False)
    HTTPServer(flower).add_sockets([listener])
    loop.add_callback(story.catch_up, store)
    flower.start()


if __name__ == "__main__":
    serving.start_logging()
    logging.getLogger("tornado.access").disabled = True  # it would log sign-in links
    main(Home(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
