"""The fake agent's process. It speaks JSON lines with the host, and imports little so that it starts fast.

It asks the scripted model at ANTHROPIC_BASE_URL for each step of a turn, so `pomelo.testing.script` says what a prompt
can make it do. Its arguments are the file that keeps the conversation, with one message on each line, and the file
that says how to reach Pomelo's MCP server.
"""

import json
import os
import select
import signal
import socket
import sys

POLL_S = 0.005
POM_TOOLS = "mcp__pom__"


class Interrupted(Exception):
    """The host has cancelled the running turn."""


class ToolFailed(Exception):
    """A tool could not do what the call asks. The model is told why."""


class Host:
    """The messages to and from the host, on stdout and stdin."""

    def __init__(self):
        self._unread = b""

    def send(self, kind, **fields):
        print(json.dumps({"kind": kind, **fields}), flush=True)

    def receive(self, timeout=None, or_readable=()):
        """Return the next message, or None once the timeout has passed or one of the files can be read."""
        while b"\n" not in self._unread:
            readable, _, _ = select.select([sys.stdin, *or_readable], [], [], timeout)
            if sys.stdin not in readable:
                return None
            data = os.read(sys.stdin.fileno(), 65536)
            if not data:  # the host has gone
                sys.exit()
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def receive_in_turn(self, timeout=None, or_readable=()):
        """Do as `receive` does, but raise Interrupted if the host cancels the turn."""
        message = self.receive(timeout, or_readable)
        if message and message["kind"] == "interrupt":
            raise Interrupted
        return message


class Agent:
    def __init__(self, conversation_file, server):
        self._server = server
        self._host = Host()
        self._file = conversation_file
        self._messages = [json.loads(line) for line in conversation_file]
        self._tools = {
            "Bash": self._bash,
            "Read": _read,
            "Write": _write,
            "Edit": _edit,
        }

    def serve(self):
        self._host.send("ready")
        while True:
            message = self._host.receive()
            if message["kind"] != "prompt":  # it was meant for a turn that has ended
                continue
            try:
                self._take_turn(message["text"])
            except Interrupted:
                self._host.send("ended", stop_reason="cancelled")

    def _take_turn(self, prompt):
        self._remember("user", prompt)
        while True:
            status, body = self._ask_model()
            if status != 200:
                self._host.send("failed", status=status, body=body)
                return
            reply = json.loads(body)
            self._remember("assistant", reply["content"])
            self._host.send("usage", usage=reply["usage"], model=reply["model"], model_stop=reply["stop_reason"])
            results = []
            for block in reply["content"]:
                if block["type"] == "text":
                    self._host.send("text", text=block["text"])
                elif block["type"] == "tool_use":
                    results.append(self._call(block))
            if not results:
                self._host.send("ended", stop_reason="end_turn")
                return
            self._remember("user", results)

    def _remember(self, role, content):
        message = {"role": role, "content": content}
        self._messages.append(message)
        print(json.dumps(message), file=self._file, flush=True)

    def _ask_model(self):
        """Return the status and the body of the model's response to the conversation so far."""
        tools = [{"name": name} for name in self._tools]
        request = {"model": "fake", "tools": tools, "messages": self._messages}
        return self._post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", request)

    def _post(self, url, request, *headers):
        """Return the status and the body of the response."""
        body = json.dumps(request).encode()
        address, _, path = url.removeprefix("http://").partition("/")
        host, _, port = address.partition(":")
        lines = [f"POST /{path} HTTP/1.0", f"Host: {address}", f"Content-Length: {len(body)}", *headers]
        lines += ["Content-Type: application/json", "Accept: application/json, text/event-stream", "Connection: close"]
        # Importing http.client would double the time that this program takes to start.
        with socket.create_connection((host.encode(), int(port))) as connection:
            connection.sendall("\r\n".join(lines).encode() + b"\r\n\r\n" + body)
            self._host.receive_in_turn(or_readable=[connection])
            response = connection.makefile("rb").read().decode()
        head, _, response_body = response.partition("\r\n\r\n")
        return int(head.split()[1]), response_body

    def _call(self, block):
        """Make a tool call if the host allows it, and return its result for the model."""
        self._host.send("call", id=block["id"], name=block["name"], input=block["input"])
        verdict = self._host.receive_in_turn()
        is_error = True
        if verdict["allow"]:
            try:
                output = self._use_tool(block, verdict["answers"])
                is_error = False
            except (ToolFailed, OSError) as error:
                output = str(error)
        else:
            output = verdict["reason"]
        self._host.send("result", output=output, is_error=is_error, denied=not verdict["allow"])
        return {"type": "tool_result", "tool_use_id": block["id"], "content": output, "is_error": is_error}

    def _use_tool(self, block, answers):
        if block["name"] == "AskUserQuestion":
            return "\n".join(answers)
        if block["name"].startswith(POM_TOOLS):
            return self._call_pom(block["name"].removeprefix(POM_TOOLS), block["input"])
        if block["name"] not in self._tools:
            raise ToolFailed(f"there is no tool {block['name']}")
        return self._tools[block["name"]](block["input"])

    def _call_pom(self, name, arguments):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        status, body = self._post(self._server["url"], request, f"Authorization: Bearer {self._server['secret']}")
        result = json.loads(body).get("result") if status == 200 else None
        if not result:
            raise ToolFailed(body)
        text = result["content"][0]["text"]
        if result.get("isError"):
            raise ToolFailed(text)
        return text

    def _bash(self, arguments):
        import subprocess  # these are slow to import, and many sessions run no command
        import tempfile

        # Not a pipe, which a process that the command leaves behind would keep open.
        with tempfile.TemporaryFile() as output:
            argv = ["bash", "-c", arguments["command"]]
            command = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
            try:
                while command.poll() is None:
                    self._host.receive_in_turn(POLL_S)
            except Interrupted:
                os.killpg(command.pid, signal.SIGKILL)
                command.wait()
                raise
            output.seek(0)
            text = output.read().decode(errors="replace").rstrip("\n")
        if command.returncode != 0:
            raise ToolFailed(f"Exit code {command.returncode}\n{text}")
        return text


def _read(arguments):
    with open(arguments["file_path"], errors="replace", newline="") as file:
        return file.read()


def _write(arguments):
    path = os.path.abspath(arguments["file_path"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", newline="") as file:
        file.write(arguments["content"])
    return f"wrote {path}"


def _edit(arguments):
    content = edited(_read(arguments), arguments)
    return _write({"file_path": arguments["file_path"], "content": content})


def edited(text, arguments):
    """Return the text after an Edit call."""
    if arguments["old_string"] not in text:
        raise ToolFailed("the text to replace is not in the file")
    count = -1 if arguments.get("replace_all") else 1
    return text.replace(arguments["old_string"], arguments["new_string"], count)


def main(conversation_path, server_path):
    with open(server_path) as server_file:
        server = json.load(server_file)
    with open(conversation_path, "a+") as conversation_file:
        conversation_file.seek(0)
        Agent(conversation_file, server).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
