"""A few requests of a few tokens each find out what a server can do."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...engine.sampling import Sampling
from ...errors import BackendError, PoragError
from ...text.thinking import THINK, THOUGHT, opens_thinking
from .connection import Connection, Json, RefusedError
from .server import Server, Thinking
from .stream import reasoning_in

QUESTION = [{"role": "user", "content": "Reply with the one word OK."}]
_FEW_TOKENS = 16  # Enough to pass the tags and headers that a reasoning parser swallows.
_SHORT_THOUGHT_TOKENS = 1024
_IGNORED_BY_OLLAMA = {"top_k", "min_p", "repetition_penalty", "repeat_penalty"}


@dataclass
class Sample:
    """A whole reply."""

    content: str = ""
    has_reasoning: bool = False
    has_probabilities: bool = False
    is_cut: bool = False
    num_prompt_tokens: int = 0  # 0 if the server does not say.
    fingerprint: str | None = None


async def sample(server: Server, body: Json) -> Sample:
    found = Sample()
    async with server.connection.chunks(body) as chunks:
        async for chunk in chunks:
            found.fingerprint = chunk.system_fingerprint or found.fingerprint
            if chunk.usage:
                found.num_prompt_tokens = chunk.usage.prompt_tokens or 0
                details = chunk.usage.completion_tokens_details
                found.has_reasoning |= bool(details and details.reasoning_tokens)
            for choice in chunk.choices or ():
                found.content += getattr(choice.delta, "content", None) or ""
                found.has_reasoning |= bool(reasoning_in(choice))
                found.has_probabilities |= bool(getattr(choice.logprobs, "content", None))
                found.is_cut |= choice.finish_reason == "length"
    return found


async def glance(server: Server, chat: Json) -> Sample:
    """As short a reply as the server allows. OpenAI's reasoning models refuse a limit of one token."""
    num_tokens = 1 if server.limit_field == "max_tokens" else _FEW_TOKENS
    return await sample(server, chat | server.sampling(Sampling(), num_tokens))


def ollama_chat(chat: Json, **fields: Any) -> Json:
    """The same prompt for Ollama's own route, which can do what its copy of OpenAI's cannot."""
    body = {"model": chat["model"], "messages": chat["messages"], "stream": False}
    switch = {"think": False} if chat.get("reasoning_effort") == "none" else {}
    return body | switch | {"options": {"num_predict": 1}} | fields


async def probe(
    connection: Connection, model: str | None, context_length: int | None, extra_body: Mapping[str, Any]
) -> Server:
    """Without a `model`, the only one that the server has."""
    cards = await connection.models()
    if model is None and len(cards) != 1:
        raise PoragError(f"Name one of the server's models: {', '.join(cards) or 'it has none'}.")
    server = Server(connection, model or next(iter(cards)), extra_body)
    # llama.cpp answers to any name.
    card = next(iter(cards.values())) if len(cards) == 1 else cards.get(server.model, {})
    server.kind = card.get("owned_by") or ""
    first = await _find_fields(server)
    server.gives_probabilities = first.has_probabilities
    try:
        await glance(server, server.chat([{"role": "system", "content": "Be brief."}, *QUESTION]))
    except BackendError:  # llama.cpp reports a template's refusal as a failure of its own.
        server.has_system_role = False
    await thinking_of(server, is_asked=False)
    # Templates and reasoning parsers each treat a thinker's half-written reply in another way.
    server.continues = not server.always_thinks and await _continues(server, first)
    lengths = (context_length, await _context_length(server, card), server.context_length)
    server.context_length = min(filter(None, lengths))
    return server


async def _find_fields(server: Server) -> Sample:
    """Learns which fields it refuses, and returns a reply to all the others."""
    bare = {"model": server.model, "messages": QUESTION, **server.extra_body}
    try:
        first = await sample(server, bare | {"max_tokens": 1})
    except RefusedError as error:
        if "max_completion_tokens" not in str(error):
            raise
        server.limit_field = "max_completion_tokens"
        server.thinking = dict.fromkeys((False, True), Thinking.MARKED)  # Only reasoning models ask this.
    else:
        if first.fingerprint == "fp_ollama":  # Its `owned_by` is only the model's namespace.
            server.kind, server.unusable = "ollama", set(_IGNORED_BY_OLLAMA)
            # A client that leaves in mid-stream can block it until it is restarted (ollama/ollama#17131).
            server.connection.may_hang_up = False

    def whole() -> Json:
        return server.chat(QUESTION) | server.sampling(Sampling(), _FEW_TOKENS)

    with suppress(RefusedError):
        return await sample(server, whole())
    # Refusals are worded in too many ways to be read, so each field is tried alone.
    bare[server.limit_field], fields = _FEW_TOKENS, whole()
    for name in fields.keys() - bare.keys():
        needed = {"logprobs": True} if name == "top_logprobs" else {}
        try:
            await sample(server, bare | needed | {name: fields[name]})
        except RefusedError:
            server.unusable.add(name)
    return await sample(server, whole())


async def thinking_of(server: Server, is_asked: bool) -> Thinking:
    if is_asked not in server.thinking:
        server.thinking[is_asked] = await _observe_thinking(server, server.chat(QUESTION, is_asked))
    return server.thinking[is_asked]


async def _observe_thinking(server: Server, chat: Json) -> Thinking:
    if server.kind == "ollama":  # Its rendered prompt spares a laptop the wait for a whole thought.
        with suppress(BackendError, KeyError):
            shown = await server.connection.native("/api/chat", ollama_chat(chat, _debug_render_only=True))
            if opens_thinking(shown["_debug_info"]["rendered_template"]):
                return Thinking.UNOPENED
    for num_tokens in (_FEW_TOKENS, _SHORT_THOUGHT_TOKENS):
        found = await sample(server, chat | server.sampling(Sampling(), num_tokens))
        is_hidden = found.is_cut and not found.content
        if found.has_reasoning or is_hidden or found.content.lstrip().startswith(THINK):
            return Thinking.MARKED
        if THOUGHT in found.content:
            return Thinking.UNOPENED
        if not found.is_cut:
            break
    return Thinking.NONE


async def _continues(server: Server, first: Sample) -> bool:
    try:
        led = await glance(server, server.chat(QUESTION, lead="1"))
    except BackendError:
        return False
    # Closing a turn and opening another takes three tokens or more.
    return led.num_prompt_tokens > 0 and led.num_prompt_tokens - first.num_prompt_tokens <= 3


async def _context_length(server: Server, card: Json) -> int | None:
    native = server.connection.native
    with suppress(BackendError, KeyError, TypeError):  # A proxy may pass on OpenAI's routes alone.
        if server.kind == "llamacpp":
            return (await native("/props"))["default_generation_settings"]["n_ctx"]
        if server.kind == "ollama":
            loaded = (await native("/api/ps"))["models"]
            lengths = {_ollama_name(model["name"]): model["context_length"] for model in loaded}
            return lengths[_ollama_name(server.model)]
        if server.kind == "organization_owner":  # LM Studio
            return (await native(f"/api/v0/models/{server.model}"))["loaded_context_length"]
    return card.get("max_model_len")


def _ollama_name(model: str) -> str:
    return model.lower().removesuffix(":latest")
