"""Our stream's events, passed on to LangChain's callbacks."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForLLMRun,
    CallbackManager,
    CallbackManagerForLLMRun,
)
from langchain_core.runnables import RunnableConfig, ensure_config

from porag_integrations import Event

RETRIEVAL_EVENT = "porag_retrieval"


def foreseen_run(
    model: Any, config: RunnableConfig | None
) -> tuple[RunnableConfig, CallbackManagerForLLMRun]:
    """A config that fixes the run's id, and that run with the handlers that LangChain will give it."""
    config = ensure_config(config)
    run_id = config["run_id"] = config.get("run_id") or uuid4()
    manager = CallbackManager.configure(
        config.get("callbacks"),
        model.callbacks,
        False,
        config.get("tags"),
        model.tags,
        config.get("metadata"),
        model.metadata,
    )
    return config, CallbackManagerForLLMRun(
        run_id=run_id,
        handlers=manager.handlers,
        inheritable_handlers=[],
        tags=manager.tags,
        metadata=manager.metadata,
    )


def output_of(
    events: Generator[Event, None, None], run: CallbackManagerForLLMRun | None, thinking: bool = False
) -> Generator[Event, None, None]:
    """The "text" events and the "done" one. Each search becomes a custom event."""
    with closing(events):
        for event in events:
            if event.type in ("text", "done") or (thinking and event.type == "thinking"):
                yield event
            elif run and event.retrieval:
                manager = CallbackManager(run.handlers, tags=run.tags, metadata=run.metadata)
                manager.on_custom_event(RETRIEVAL_EVENT, asdict(event.retrieval), run.run_id)


async def aoutput_of(
    events: AsyncGenerator[Event, None], run: AsyncCallbackManagerForLLMRun | None, thinking: bool = False
) -> AsyncGenerator[Event, None]:
    async with aclosing(events):
        async for event in events:
            if event.type in ("text", "done") or (thinking and event.type == "thinking"):
                yield event
            elif run and event.retrieval:
                manager = AsyncCallbackManager(run.handlers, tags=run.tags, metadata=run.metadata)
                await manager.on_custom_event(RETRIEVAL_EVENT, asdict(event.retrieval), run.run_id)
