"""Scoring a file of predictions, with no model."""

import logging
from pathlib import Path

from ..errors import PoragError
from .dataset import Dataset
from .files import read_json, reading_record
from .measures import quality, values

logger = logging.getLogger(__name__)


def score(dataset: Dataset, predictions: str | Path, *, only_predicted: bool = False) -> dict[str, float]:
    """The metrics of a file in the benchmark's official format, or of a run's predictions.jsonl.

    A question with no prediction scores 0, unless `only_predicted` leaves it out. Gorilla is always scored
    over the responses given, as its own scripts do.
    """
    path = Path(predictions)
    documents = read_json(path)
    if all(isinstance(row, dict) and {"id", "prediction"} <= row.keys() for row in documents):
        pairs = [(str(row["id"]), row["prediction"]) for row in documents]
    else:
        pairs = dataset.parse_official(documents, path)
    judged = [(question, value) for key, value in pairs if (question := dataset.find(key))]
    if not judged:
        raise PoragError(f"{path} has no prediction for any question of {dataset.source}.")
    if len(judged) < len(pairs):
        logger.warning("Left out %d predictions whose ids are not in the data set.", len(pairs) - len(judged))
    predicted = {question.id for question, _ in judged}
    if dataset.counts_missing and len(predicted) < len(judged):
        raise PoragError(f"{path} has more than one prediction for the same question.")
    if dataset.counts_missing and not only_predicted and len(predicted) < len(dataset):
        logger.warning(
            "%d of %d questions have no prediction and score 0. --only-predicted leaves them out.",
            len(dataset) - len(predicted),
            len(dataset),
        )
        judged += [(question, None) for question in dataset.questions if question.id not in predicted]
    rows = []
    for question, prediction in judged:
        with reading_record(path, question.id, f"{dataset.name} prediction"):
            scores = dataset.judge(question, prediction)
        rows.append({"answers": question.answers, "prediction": prediction, "scores": scores})
    return values(quality(dataset.name, rows))
