"""A writer for tests to kill or starve: python -m tests.index.writer_process FOLDER START STOP [MAX_BYTES].

It stores numbered texts in steps, and prints the number that each step has reached.
"""

import resource
import sys

from porag_integrations import PoragError
from tests.index.helpers import numbered_texts, open_index

# More than the 1,000 writes after which Chroma flushes its graph.
STEP = 1_100

if __name__ == "__main__":
    folder, start, stop = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    if len(sys.argv) > 4:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[4]), int(sys.argv[4])))
    try:
        with open_index(folder) as index:
            for first in range(start, stop, STEP):
                last = min(first + STEP, stop)
                index.add_texts(
                    numbered_texts(first, last), ids=[str(number) for number in range(first, last)]
                )
                print(last, flush=True)
    except PoragError as error:
        print(error)
        sys.exit(2)
