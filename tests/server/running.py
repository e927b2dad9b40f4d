"""A real server on a free loopback port, in this process."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn

from porag_integrations.server import create_app


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextmanager
def serving(rag, port=0, **settings):
    server = uvicorn.Server(uvicorn.Config(create_app(rag, name="tiny", **settings), log_level="critical"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
