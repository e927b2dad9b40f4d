"""Tiny, invented data sets in the benchmarks' layouts, and a scripted stand-in for Porag."""

import json
from dataclasses import asdict

from porag_integrations import Answer, PoragError, Retrieval, Source, Usage

FIRMS = ["Zorblax", "Quimby", "Velmar", "Oxtrel", "Nuvik", "Pardle", "Hexley", "Jorvan", "Tessik", "Wumbro"]


def hotpot_record(firm):
    founder = f"Ada {firm}son"
    return {
        "_id": firm.lower(),
        "question": f"Where was the founder of {firm} born?",
        "answer": f"{firm}ville",
        "supporting_facts": [[f"{firm} (R&amp;D)", 2], [founder, 0]],
        "context": [
            [f"{firm} (R&amp;D)", [f"{firm} makes kites.", "", f" Its founder is {founder}."]],
            [founder, [f"{founder} was born in {firm}ville.", " She keeps bees."]],
            [f"Lake {firm[::-1]}", ["A lake with many herons."]],
        ],
    }


PUBMED = {
    str(100 + number): {
        "QUESTION": f"Does drug {number} help?",
        "CONTEXTS": [f"We tried drug {number}.", "Some improved."],
        "final_decision": label,
        "LONG_ANSWER": "The conclusion.",
    }
    for number, label in enumerate(["yes", "yes", "no", "maybe"])
}


def torch_call(model):
    return f"torch.hub.load(repo_or_dir='acme/zoo', model='{model}', pretrained=True)"


APIS = [
    {"domain": domain, "api_name": model, "api_call": torch_call(model), "description": "Long words. " * 99}
    for model, domain in [("cat_net", "Vision"), ("dog_net", "Vision"), ("echo", "Speech")]
]
GORILLA = [
    {"code": "###Instruction: Find cats.\n###Output: x", "api_call": APIS[0]["api_call"], "api_data": APIS[0]}
]


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


class ScriptedRag:
    """Searches once for real, then says what `script(question)` returns. The last question finishes first."""

    def __init__(self, script, index=None, hops=()):
        self.script, self.index, self.hops = script, index, hops
        self.asked = []

    def describe(self, index=None, **options):
        if "typo" in options:
            raise PoragError("Unknown option 'typo'.")
        return {"model": "scripted", "index": index and index.fingerprint, "options": options}

    def ask_many(self, questions, *, overrides=None, on_answer=None, return_exceptions=False, **options):
        assert return_exceptions
        outcomes = {}
        for position, question in reversed(list(enumerate(questions))):
            self.asked.append(question)
            try:
                outcomes[position] = self._ask(
                    question, **options | (overrides[position] if overrides else {})
                )
            except Exception as error:
                outcomes[position] = error
            on_answer(position, outcomes[position])
        return [outcomes[position] for position in range(len(questions))]

    def _ask(self, question, index=None, where=None, max_passages=4, retrieval="once", **_):
        found = [] if retrieval == "none" else index.search(question, max_passages, where)
        searches = [Retrieval(question, hop, reason) for hop, reason in enumerate(["initial", *self.hops])]
        sources = [Source(**asdict(passage)) for passage in found]
        usage = Usage(prompt_tokens=10 * len(found), generated_tokens=3, peak_kv_bytes=64)
        return Answer(self.script(question), "stop", sources, searches, usage=usage)


def right_answer(question):
    return question.split()[-2] + "ville"
