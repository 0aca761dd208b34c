"""An HTTP server as a child process, on a free port of this machine."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection
from typing import IO, Any

HOST = "127.0.0.1"
MODEL = "served"
"""The name under which a server must offer its model."""


class ServerProcess:
    """`command`, with `--host` and `--port` added. It is ready once `/health` answers."""

    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str], log: IO[bytes] | None = None
    ) -> None:
        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://{HOST}:{self._port}"
        self.secret = "unused"
        """Sent with every request."""
        arguments = [*map(str, command), "--host", HOST, "--port", str(self._port)]
        self.process = subprocess.Popen(arguments, env={**os.environ, **environment}, stderr=log)
        while self.process.poll() is None:
            try:
                self.send("/health")
                return
            except ConnectionError:
                time.sleep(0.02)
        raise RuntimeError(f"the server ended with status {self.process.returncode}")

    def send(self, path: str, body: Mapping[str, Any] | None = None) -> bytes:
        """A GET, or a POST of `body`. Any failure raises."""
        with closing(HTTPConnection(HOST, self._port)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.secret}"}
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            reply = response.read()
        if response.status != 200 or b'data: {"error"' in reply:
            raise ConnectionError(f"{path}: {response.status} {reply[-300:]!r}")
        return reply

    def metric(self, name: str) -> float:
        """The value of one of its Prometheus metrics."""
        lines = (line.rpartition(" ") for line in self.send("/metrics").decode().splitlines())
        return next(float(value) for key, _, value in lines if key == name)

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
