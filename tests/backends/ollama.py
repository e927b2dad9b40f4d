"""A real Ollama on loopback, with a home of its own."""

import hashlib
import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.server.running import wait_until

# As that of qwen3:4b, it ends inside a thought whatever the request says.
ALWAYS_THINKING = """
{{- range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>
"""


@contextmanager
def running(home, gguf, templates, context):
    """Its URL. It has a model for each name in `templates`; None leaves the choice of one to Ollama."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
    settings = {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(context)}
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **settings}
    with (
        open(home / "log", "w") as log,
        subprocess.Popen(["ollama", "serve"], env=environment, stdout=log, stderr=log) as server,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):

        def is_up():
            assert server.poll() is None, (home / "log").read_text()
            with suppress(httpx.TransportError):
                return client.get("/").is_success

        try:
            wait_until(is_up)
            weights = gguf.read_bytes()
            digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
            client.post(f"/api/blobs/{digest}", content=weights).raise_for_status()
            for name, template in templates.items():
                model = {"model": name, "files": {gguf.name: digest}, "parameters": {"num_thread": 1}}
                client.post(
                    "/api/create", json=model | {"template": template, "stream": False}
                ).raise_for_status()
            yield url
        finally:
            server.terminate()
