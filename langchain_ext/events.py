"""Our stream's events, passed on to LangChain's callbacks."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import asdict

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForLLMRun,
    CallbackManager,
    CallbackManagerForLLMRun,
)

from porag_integrations import Event

RETRIEVAL_EVENT = "porag_retrieval"


def output_of(
    events: Generator[Event, None, None], run: CallbackManagerForLLMRun | None
) -> Generator[Event, None, None]:
    """The "text" events and the "done" one. Each search becomes a custom event."""
    with closing(events):
        for event in events:
            if event.type in ("text", "done"):
                yield event
            elif run and event.retrieval:
                manager = CallbackManager(run.handlers, tags=run.tags, metadata=run.metadata)
                manager.on_custom_event(RETRIEVAL_EVENT, asdict(event.retrieval), run.run_id)


async def aoutput_of(
    events: AsyncGenerator[Event, None], run: AsyncCallbackManagerForLLMRun | None
) -> AsyncGenerator[Event, None]:
    async with aclosing(events):
        async for event in events:
            if event.type in ("text", "done"):
                yield event
            elif run and event.retrieval:
                manager = AsyncCallbackManager(run.handlers, tags=run.tags, metadata=run.metadata)
                await manager.on_custom_event(RETRIEVAL_EVENT, asdict(event.retrieval), run.run_id)
