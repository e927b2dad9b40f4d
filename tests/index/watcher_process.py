"""`porag index --watch` with a cheap embedder: python -m tests.index.watcher_process FOLDER INDEX."""

import contextlib
import functools
import sys

import porag_integrations.index
from porag_integrations.cli import documents, main
from porag_integrations.index import watch
from tests.index.helpers import open_index

if __name__ == "__main__":
    porag_integrations.index.Index = functools.partial(open_index, wait_seconds=0.1)
    documents.quiet_models = contextlib.nullcontext  # It imports transformers, which takes seconds.
    watch._PAUSE_SECONDS = 0.02
    sys.exit(main(["index", sys.argv[1], "--index", sys.argv[2], "--watch"]))
