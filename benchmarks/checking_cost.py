"""The share of a request's time that checking takes, with the default model. Use an idle machine.

python -m benchmarks.checking_cost DATA [--quantization w8a8]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from porag_integrations import Porag
from porag_integrations.checking.judge import Judge

from . import sets
from .common import LARGE, row, timed
from .memo import Memo
from .scorecard import NAMES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/scorecard"))
    parser.add_argument("--quantization")
    parser.add_argument("--questions", type=int, default=2, help="Of each set.")
    given = parser.parse_args()
    seconds, memo = Counter[str](), Memo(given.work)
    rag = Porag(LARGE, device="cpu", quantization=given.quantization, min_evidence=0)

    def counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            spent, result = timed(lambda: function(*arguments, **options))
            seconds[name] += spent
            return result

        return run

    indexes = {name: sets.open_index(given.data, name, "dev", memo, "auto") for name in NAMES}
    rag.ask("What is a virus?", index=indexes["covidqa"], max_passages=1, max_new_tokens=12)
    with (
        patch.object(Judge, "claim", counted("claims", Judge.claim)),
        patch.object(Judge, "answerability", counted("refusal", Judge.answerability)),
    ):
        for name, index in indexes.items():
            for item in sets.items(given.data, name, "dev")[: given.questions]:
                counted("all", rag.ask)(item.question, index=index)
    rest = seconds["all"] - seconds["claims"] - seconds["refusal"]
    row("questions", "seconds each", "claims add", "weighing the evidence adds")
    count = len(NAMES) * given.questions
    row(count, seconds["all"] / count, f"{seconds['claims'] / rest:.1%}", f"{seconds['refusal'] / rest:.1%}")


if __name__ == "__main__":
    main()
