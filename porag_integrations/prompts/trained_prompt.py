"""The options that shaped an adapter's prompts in training. They become its defaults when it is served."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import PoragError
from ..hub import optional_file

FILE = "porag_prompt.json"
FORMAT = 1  # It also stands for the wording in prompts.py, which such an adapter must go on getting.
_OPTIONS = {"answer_style", "instructions", "max_passages"}


def save_prompt(folder: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, "options": dict(options)}, indent=1)
    Path(folder, FILE).write_text(text, encoding="utf-8")


def load_prompt(adapter: str | None) -> dict[str, Any]:
    """From a folder or a hub repository. An adapter without the file gets no defaults."""
    if adapter is None:
        return {}
    file = optional_file(adapter, FILE)
    if file is None:
        return {}
    try:
        stored = json.loads(Path(file).read_bytes())
        if stored["format"] == FORMAT:
            return {name: value for name, value in stored["options"].items() if name in _OPTIONS}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PoragError(f"{file} is damaged. Without it, the adapter gets the usual prompt.") from error
    raise PoragError(f"{file} has a format that this version cannot read. Upgrade it.")
