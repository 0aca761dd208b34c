"""Serves one driver to `bench.engine_process`: `python -m bench.drivers MODULE:CLASS DESCRIPTOR`."""

import gc
import sys
import time
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from bench.drivers import Driver


def serve(name: str, connection: Connection) -> None:
    """Answers each (method, arguments) with (result, seconds). A failure ends the process."""
    driver: Driver = resolve_name(f"bench.drivers.{name}")(*connection.recv())
    gc.freeze()  # as `marc run` does, and vLLM too
    connection.send((driver.version, None))
    while True:
        method, arguments = connection.recv()
        start = time.perf_counter()
        result = getattr(driver, method)(*arguments)
        connection.send((result, time.perf_counter() - start))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
