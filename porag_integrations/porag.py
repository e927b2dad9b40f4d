"""`Porag`: a model, optionally an index, and every way of asking them."""

import dataclasses
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence, Sized
from contextlib import aclosing
from typing import Any, Literal, overload

from .answering.writing import answer, refusal
from .chat.conversation import Conversation, Question
from .chat.tools import asks_for_strict, dialect_of
from .checking.support import invented_markers
from .checks import check_number
from .engine.constraint import Grammars
from .engine.engine import Engine
from .engine.loading import end_tokens_of, load_model
from .errors import PoragError
from .options import SAMPLING_OPTIONS, Options
from .results import Answer, Candidate, Event, Searcher, Usage
from .rewards.heads import RewardHeads
from .runtime.aio import iterate_in_thread
from .runtime.job import Branch, Job
from .runtime.program import Program, drive, together
from .scalers import Choice, Scaler, Solver
from .search.library import Library
from .text.codec import Codec

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class Porag:
    """Answers questions with a local model. One object can serve many threads and tasks at once.

    `model` is a Hugging Face name, a folder or a loaded model. Any option of `ask` can be given here as a
    default. docs/options.md describes them all.
    """

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        index: Searcher | None = None,
        *,
        tokenizer: Any = None,
        adapter: str | os.PathLike[str] | None = None,
        device: Any = None,
        dtype: Any = None,
        quantization: str | None = None,
        attention: str = "auto",
        cuda_graphs: bool = True,
        max_batch_size: int = 16,
        max_queue_size: int = 1024,
        prefix_cache_bytes: int = 1 << 30,
        **options: Any,
    ) -> None:
        defaults = Options().updated({"index": index, **options})  # Mistakes show before the model loads.
        check_number("max_batch_size", max_batch_size, 1, 1024, whole=True)
        check_number("max_queue_size", max_queue_size, 0, whole=True)
        check_number("prefix_cache_bytes", prefix_cache_bytes, 0, whole=True)
        self._loaded = load_model(
            model,
            tokenizer=tokenizer,
            adapter=adapter,
            device=device,
            dtype=dtype,
            quantization=quantization,
            attention=attention,
        )
        self._adapter = None if adapter is None else os.fspath(adapter)
        self._codec = Codec(self._loaded.tokenizer)
        self._engine = Engine(
            self._loaded.backbone,
            max_batch_size=max_batch_size,
            max_queue_size=max_queue_size,
            prefix_cache_bytes=prefix_cache_bytes,
            cuda_graphs=cuda_graphs,
        )
        self._end_tokens = end_tokens_of(self._loaded.backbone.model, self._loaded.tokenizer)
        self._grammars = Grammars(self._loaded.tokenizer, self._end_tokens)
        hidden_size = self._loaded.backbone.config.hidden_size
        self._heads = None if self._adapter is None else RewardHeads.beside(self._adapter, hidden_size)
        # As in transformers, the checkpoint's generation config gives the filters.
        config = getattr(self._loaded.backbone.model, "generation_config", None)
        unset = [
            name for name in SAMPLING_OPTIONS if name != "temperature" and getattr(defaults, name) is None
        ]
        self._defaults = defaults.updated({name: getattr(config, name, None) for name in unset})

    @property
    def index(self) -> Searcher | None:
        return self._defaults.index

    @property
    def model_name(self) -> str:
        return self._loaded.name

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its answer can have together."""
        return self._engine.backbone.context_length

    def tokenize(self, text: str) -> list[int]:
        return self._codec.encode(text)

    def describe(self, **options: Any) -> dict[str, Any]:
        """The model, the options and the index's state, as plain data: all that decides an answer."""
        resolved = self._defaults.updated(options)
        settings = {field.name: getattr(resolved, field.name) for field in dataclasses.fields(resolved)}
        index = settings.pop("index")
        backbone = self._engine.backbone
        return {
            "model": self.model_name,
            "adapter": self._adapter,
            "weights": backbone.weights_stamp(),
            "device": str(backbone.device),
            "precision": self._loaded.precision,
            "index": None if index is None else getattr(index, "fingerprint", None) or _plain(index),
            "options": _plain(settings | {"retrieval": resolved.retrieval_policy}),
        }

    def ask(self, question: Question, **options: Any) -> Answer:
        """Answer a string, or chat messages."""
        *_, done = self.stream(question, **options)
        assert done.answer is not None
        return done.answer

    def stream(self, question: Question, **options: Any) -> Generator[Event, None, None]:
        """Events as they happen, ending with "done". Closing the generator cancels the work."""
        return self._events(self._job(question, options))

    async def aask(self, question: Question, **options: Any) -> Answer:
        done = [event async for event in self.astream(question, **options)][-1]
        assert done.answer is not None
        return done.answer

    async def astream(self, question: Question, **options: Any) -> AsyncGenerator[Event, None]:
        events = iterate_in_thread(lambda cancelled: self._events(self._job(question, options), cancelled))
        async with aclosing(events):
            async for event in events:
                yield event

    @overload
    def ask_many(
        self, questions: Iterable[Question], *, return_exceptions: Literal[False] = False, **options: Any
    ) -> list[Answer]: ...

    @overload
    def ask_many(
        self, questions: Iterable[Question], *, return_exceptions: bool, **options: Any
    ) -> list[Answer | Exception]: ...

    def ask_many(
        self,
        questions: Iterable[Question],
        *,
        return_exceptions: bool = False,
        overrides: Sequence[Mapping[str, Any]] | None = None,
        on_answer: Callable[[int, Any], object] | None = None,
        **options: Any,
    ) -> Any:
        """Answer in one running batch; the answers keep the questions' order.

        `overrides` holds further options for each question. `on_answer(position, answer)` is called as each
        finishes. With `return_exceptions`, a question's error takes its answer's place and the rest go on.
        """
        if isinstance(questions, str | Mapping) or not isinstance(questions, Iterable):
            raise PoragError("ask_many takes a list of questions; use ask for one.")
        questions = list(questions)
        if on_answer is not None and not callable(on_answer):
            raise PoragError("on_answer must be a function of (position, answer).")
        if not isinstance(overrides, Sequence | None) or not all(
            isinstance(o, Mapping) for o in overrides or ()
        ):
            raise PoragError("overrides must be a list with a dict of options for each question.")
        if overrides is not None and len(overrides) != len(questions):
            raise PoragError(f"There are {len(questions)} questions but {len(overrides)} overrides.")
        self._defaults.updated(options)  # A mistake in these is the call's, not one question's.

        def one(position: int) -> Program[Answer | Exception]:
            result: Answer | Exception
            try:
                job = self._job(
                    questions[position], {**options, **(overrides[position] if overrides else {})}
                )
                result = yield from self._answer(job, streams=False)
            except Exception as error:
                if not return_exceptions:
                    raise
                result = error
            if on_answer is not None:
                on_answer(position, result)
            return result

        def all_of_them() -> Program[None]:
            width = self._engine.scheduler.max_batch_size
            answers.extend((yield from together(map(one, range(len(questions))), width)))

        answers: list[Answer | Exception] = []
        for _ in drive(self._engine, all_of_them()):
            pass
        return answers

    def _job(self, question: Question, changes: Mapping[str, Any]) -> Job:
        options = self._defaults.updated(changes)
        options.check_complete()
        conversation = Conversation(
            question, options.answer_style, options.instructions, options.offered_tools, options.json_schema
        )
        library = None
        if options.index is not None and options.retrieval_policy is not None:
            if isinstance(options.index, Sized) and len(options.index) == 0:
                raise PoragError("The index is empty: add documents first.")
            library = Library(options.index, options.where)
        opening, schema = "", options.json_schema
        if options.forced_tools:
            opening, schema = dialect_of(self._codec).opening(options.forced_tools)
        is_lax = options.offered_tools and not options.forced_tools and asks_for_strict(options.tools)
        return Job(
            self._engine,
            self._codec,
            self._end_tokens,
            conversation,
            options,
            library,
            None if schema is None else self._grammars.compile(schema),
            tuple(self._codec.encode(opening)),
            self._heads,
            warnings=["A strict tool's schema is enforced only if tool_choice forces a call."] * bool(is_lax),
        )

    def _events(self, job: Job, cancelled: threading.Event | None = None) -> Generator[Event, None, None]:
        result = yield from drive(self._engine, self._answer(job, streams=True), cancelled)
        if result is not None:
            yield Event("done", answer=result)

    def _answer(self, job: Job, streams: bool) -> Program[Answer]:
        job.started = time.monotonic()
        root = job.root()
        root.streams = streams
        candidates = []
        if (scaler := job.options.scaler_policy) is None:
            reply = yield from answer(root)
        else:
            choice = yield from _scale(scaler, root)
            reply = choice.winner
            candidates = [Candidate(other.text, score) for other, score in choice.scored]
        parts = job.reader.read(reply.preamble + reply.text)
        if streams:
            yield from job.stream.show(parts)
        shown = [job.conversation.text, *(source.text for source in reply.sources)]
        if reply.sources and (markers := invented_markers(parts.text, shown, len(reply.sources))):
            job.warn(f"The answer cites {', '.join(markers)}, but there is no such source.")
        meter = job.meter
        usage = Usage(
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            generated_tokens=meter.generated_tokens,
            prefilled_tokens=meter.prefilled_tokens,
            forward_passes=meter.forward_passes,
            peak_kv_bytes=meter.peak_kv_bytes,
            final_kv_bytes=job.final_kv_bytes,
            evicted_tokens=meter.evicted_tokens,
            seconds=time.monotonic() - job.started,
        )
        return Answer(
            parts.text,
            "tool_calls" if parts.calls and reply.finish_reason == "stop" else reply.finish_reason,
            reply.sources,
            reply.retrievals,
            candidates,
            usage,
            job.warnings,
            parts.calls[:1] if job.options.parallel_tool_calls is False else parts.calls,
            parts.thinking,
            parts.within_text(reply.tokens),
        )


def _scale(scaler: Scaler, root: Branch) -> Program[Choice]:
    """Branches work in silence; only the winner's searches reach the stream."""
    (branch,) = root.split(1)
    refused = yield from refusal(branch)
    choice = Choice(refused, []) if refused else (yield from scaler.run(Solver(branch)))
    if not isinstance(choice, Choice):
        raise PoragError(f"A scaler's run must return a Choice, not {type(choice).__name__}.")
    for retrieval in choice.winner.retrievals:
        yield retrieval.as_event(choice.winner.sources)
    return choice


def _plain(value: Any) -> Any:
    """As JSON data. What has no such form is named by its identity, so that it equals only itself."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        settings = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **_plain(settings)}
    return repr(value)
