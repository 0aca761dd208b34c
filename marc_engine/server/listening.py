"""The socket, and uvicorn on it."""

import gc
import logging
import os
import signal
import socket

import uvicorn
from fastapi import FastAPI

from marc_engine.errors import InputError
from marc_engine.server.errors import log

KEEP_ALIVE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none is closed just as it is used again."""


def listen(host: str, port: int) -> socket.socket:
    """A listening socket for `run`, on the address `host` and `port`. Port 0 takes any free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise InputError(f"cannot listen on {host}, port {port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,  # It would hold paths and queries.
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serves `app` on `listener` until SIGTERM or Ctrl-C, and then until the open requests are answered.

    A second Ctrl-C drops them.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    web = server(app)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, web.handle_exit)  # uvicorn raises the signal again when it has finished
    gc.freeze()  # A full collection would walk all of torch and transformers between two steps.
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    log.info("Serving on %s", url)
    if secret := getattr(app.state, "secret", None):
        # A browser sends no fragment, to this server or in a Referer.
        log.info("For the page and its cases, open %s/#secret=%s", url, secret)
        log.info("Programs can read that secret from %s", app.state.secret_file)
    web.run([listener])
