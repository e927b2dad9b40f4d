"""Data sets by name."""

import inspect
from pathlib import Path

from ..errors import PoragError, unknown
from .dataset import Dataset
from .gorilla import Gorilla
from .hotpotqa import HotpotQA
from .pubmedqa import PubMedQA
from .qa import OwnQuestions

DATASETS: dict[str, type[Dataset]] = {
    HotpotQA.name: HotpotQA,
    PubMedQA.name: PubMedQA,
    Gorilla.name: Gorilla,
    OwnQuestions.name: OwnQuestions,
}


def load_dataset(
    name: str,
    source: str | Path,
    *,
    config: str | None = None,
    split: str | None = None,
    apis: str | Path | None = None,
    encoding: str | None = None,
    passages: bool | None = None,
) -> Dataset:
    """Read "hotpotqa", "pubmedqa", "gorilla" or "qa" from a file, or a benchmark from the hub.

    `config` and `split` choose part of a hub data set, `apis` is Gorilla's pool of APIs, and `encoding`
    overrides the detection for a "qa" file. With `passages`, that file's rows bring their own passages.
    """
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    given = {"config": config, "split": split, "apis": apis, "encoding": encoding, "passages": passages}
    options = {key: value for key, value in given.items() if value is not None}
    for key in options:
        if key not in inspect.signature(DATASETS[name]).parameters:
            raise PoragError(f"The {key} option does not apply to {name}.")
    dataset = DATASETS[name](str(source), **options)
    if not dataset.questions:
        raise PoragError(f"{source} holds no questions.")
    return dataset
