"""The checker on RAGTruth's responses, beside shared words, and on the constructed pairs of the tests.

python -m benchmarks.checker DATA
"""

from collections import defaultdict
from statistics import fmean

from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from porag_integrations import Claim, Passage
from porag_integrations.answering.check_text import check_text
from porag_integrations.answering.plan import Plan
from porag_integrations.checking.support import find_support
from tests.checking.pairs import PAIRS

from .common import row
from .fitting import arguments
from .memo import Memo
from .sets import read_lines


def check(text: str, passages: list[str], question: str = "") -> list[Claim]:
    return check_text(text, passages, question, Plan())


def main() -> None:
    given = arguments(__doc__)
    with Memo(given.work).for_checking():
        right = defaultdict(list)
        for pair in PAIRS:
            true, false = (check(text, [pair.passage]) for text in (pair.true, pair.false))
            verdicts = (all(c.is_supported for c in true), not all(c.is_supported for c in false))
            right[pair.kind].append(verdicts)
            right["all"].append(verdicts)
        row("change", "pairs", "true judged rightly", "false judged rightly")
        for kind, verdicts in right.items():
            row(kind, len(verdicts), *map(fmean, zip(*verdicts, strict=True)))

        rows = read_lines(given.data / "ragtruth" / "dev.jsonl")
        answers = [check(r["response"], r["passages"], r["question"]) for r in rows]
    truth = [r["hallucinated"] for r in rows]
    marked = [not all(claim.is_supported for claim in claims) for claims in answers]
    worst = [-min((claim.score for claim in claims), default=1) for claims in answers]
    words = [
        -find_support(r["response"], r["question"], [Passage("", " ".join(r["passages"]))], lambda: [1.0])[1]
        for r in rows
    ]
    row("responses", "balanced accuracy", "AUROC of the worst claim", "AUROC of shared words")
    row(
        len(rows),
        balanced_accuracy_score(truth, marked),
        roc_auc_score(truth, worst),
        roc_auc_score(truth, words),
    )


if __name__ == "__main__":
    main()
