"""Flower, behind the node's token and linked to the app. Usage: python -m pomelo.workers.flower HOME SOCKET_FD"""

import base64
import json
import logging
import re
import socket
import sys
from importlib.resources import files
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado import template, web
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop

from pomelo.core import browser_tokens
from pomelo.core.settings import Home
from pomelo.core.supervisor_client import SupervisorClient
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
    """Flower behind the node's token. Left to itself it would leave its metrics open, and hand out whole results."""

    def __init__(self, home: Home, store: Store, **more: Any) -> None:
        super().__init__(**more)
        self.home = home
        self.store = store
        self._keep_inspection = self.inspector._on_update
        self.inspector._on_update = self._keep_without_secrets

    def find_handler(self, request: HTTPServerRequest, **more: Any) -> Any:
        if request.path == "/sign-in":
            return self.get_handler_delegate(request, SignIn)
        given = _password(request.headers.get("Authorization", ""))
        if browser_tokens.is_token(self.home, given) or browser_tokens.is_valid(self.home, "flower", given):
            credentials = base64.b64encode(options.basic_auth[0].encode()).decode()
            request.headers["Authorization"] = f"Basic {credentials}"  # Flower's own check knows only these
        elif request.path != "/healthcheck":
            return self.get_handler_delegate(request, Refusal, {"status": 401})
        if _GIVES_RESULTS.match(request.path):
            return self.get_handler_delegate(request, Refusal, {"status": 403})
        return super().find_handler(request, **more)

    def _keep_without_secrets(self, worker: str, method: str, response: Any) -> None:
        """Hand Flower a worker's answer to `inspect`, without passwords and prompts.

        Celery reports a socket URL's password as the broker's host name, and one in a query as it is.
        """
        if method == "stats":
            response["broker"] = {"transport": response["broker"]["transport"]}
        elif method == "conf":
            response = {name: value for name, value in response.items() if "://" not in str(value)}
        elif method in ("active", "reserved", "scheduled"):
            for entry in response:
                task = entry.get("request", entry)
                task.update(shown(task))
        self._keep_inspection(worker, method, response)


class Refusal(web.RequestHandler):
    """Answers a request of any method with 401 or 403, and says why."""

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
        home = self.application.home
        code = self.get_argument("code", "")
        if not browser_tokens.is_valid(home, "link", code) or not overview.use_link(self.application.store, code):
            self.redirect("/tasks")
            return
        self.set_header("Cache-Control", "no-store")
        script = _script("signIn", USER, browser_tokens.issue(home, "flower"))
        self.write(f"<!doctype html><title>Flower</title>{script}")


class LinkedTemplates(template.Loader):
    """Loads Flower's pages with a script added that links them to the app."""

    def __init__(self, app_url: str | None) -> None:
        super().__init__(settings["template_path"])
        self._links = _script("linkToApp", app_url)

    def _create_template(self, name: str) -> template.Template:
        text = files("flower").joinpath("templates", name).read_text("utf-8")
        return template.Template(text.replace("</body>", f"{self._links}</body>"), name=name, loader=self)


def _script(function: str, *arguments: str | None) -> str:
    """Return a script element that calls a function of flower.js."""
    return f"<script>{SCRIPT}\n{function}(...{json.dumps(arguments)});</script>"


def _password(authorization: str) -> str:
    """Return the password or the bearer token in an Authorization header, or "" if it is malformed."""
    scheme, _, value = authorization.partition(" ")
    if scheme != "Basic":
        return value
    try:
        credentials = base64.b64decode(value).decode()
    except ValueError:
        return ""
    _, _, password = credentials.partition(":")
    return password


def main(home: Home, listener: socket.socket) -> None:
    options.basic_auth = [f"{USER}:{home.token}"]
    options.tasks_columns = "name,args,state,result,received,runtime,worker,uuid"
    store = Store(home.redis_url)
    loop = IOLoop.current()
    # Pomelo's workers always send events, so Flower need not ask them to every few seconds.
    events = FlowerEvents(app, loop, enable_events=False, max_tasks_in_memory=task_log.KEPT)
    loader = LinkedTemplates(SupervisorClient(home).status()["api_url"])
    flower = GuardedFlower(home, store, capp=app, options=options, events=events, template_loader=loader, **settings)
    listener.setblocking(False)
    HTTPServer(flower).add_sockets([listener])
    loop.add_callback(events.catch_up, store)
    flower.start()


if __name__ == "__main__":
    serving.start_logging()
    logging.getLogger("tornado.access").disabled = True  # it would log sign-in links
    main(Home(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
