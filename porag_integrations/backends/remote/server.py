"""One server: what it can do, how a request to it is spelled, and what its failures mean."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import openai

from ...errors import BackendError, ContextFullError, PoragError
from ..protocol import Order
from .codec import Chat

CONNECT_SECONDS = 10
SILENT_SECONDS = 600  # A laptop can take minutes over a long prompt.
RETRIES = 2
_UNKNOWN_CONTEXT = 1 << 20  # The server's own refusal then has to do.
_ALTERNATIVES = 10
_TOO_LONG = re.compile(r"context.{0,12}(?:size|length|window)|maximum model length|too long", re.I)
_GO_ON = "Go on with your reply from exactly where it stops. Repeat none of it."


@dataclass
class Server:
    url: str
    api_key: str
    model: str | None  # None takes the only one that the server has.
    context_length: int = _UNKNOWN_CONTEXT
    is_ollama: bool = False
    gives_probabilities: bool = True
    continues: bool = True  # Whether it goes on with a half-written reply, or opens a new turn.

    def client(self, kind: Any) -> Any:
        timeout = openai.Timeout(SILENT_SECONDS, connect=CONNECT_SECONDS)
        return kind(base_url=self.url, api_key=self.api_key, timeout=timeout, max_retries=RETRIES)

    def probe(self) -> None:
        """Fill in the fields, with two requests of one token each."""
        with self.explained(), self.client(openai.OpenAI) as client:
            listed = {model.id: model.to_dict() for model in client.models.list()}
            if self.model is None and len(listed) != 1:
                raise PoragError(f"Name one of the server's models: {', '.join(listed) or 'it has none'}.")
            self.model = self.model or next(iter(listed))
            self.is_ollama = any(card.get("owned_by") == "library" for card in listed.values())

            def ask(lead: str) -> Any:
                asked = Chat("", [], [], [{"role": "user", "content": "Count."}], is_thinking=False)
                return client.chat.completions.create(**self._chat(asked, lead), max_tokens=1)

            try:
                first = ask("")
            except openai.BadRequestError:
                self.gives_probabilities = False
                first = ask("")
            self.gives_probabilities = bool(getattr(first.choices[0].logprobs, "content", None))
            try:  # Closing a turn and opening another takes three tokens or more.
                self.continues = ask("1").usage.prompt_tokens - first.usage.prompt_tokens <= 3
            except (openai.BadRequestError, AttributeError):
                self.continues = False
            card: dict[str, Any] = listed.get(self.model) or next(iter(listed.values()), {})
            self.context_length = card.get("max_model_len") or self._context(client, card) or _UNKNOWN_CONTEXT

    def _context(self, client: Any, card: dict[str, Any]) -> int | None:
        root = self.url.rstrip("/").removesuffix("/v1")
        with suppress(openai.APIStatusError, KeyError):
            if card.get("owned_by") == "llamacpp":
                return client.get(f"{root}/props", cast_to=object)["default_generation_settings"]["n_ctx"]
            if self.is_ollama:
                loaded = client.get(f"{root}/api/ps", cast_to=object)["models"]
                lengths = {model["name"].removesuffix(":latest"): model["context_length"] for model in loaded}
                return lengths[str(self.model).removesuffix(":latest")]
        return None

    def request(self, order: Order, lead: str) -> dict[str, Any]:
        """The arguments of a streamed completion that goes on from `lead`."""
        assert isinstance(order.prompt, Chat)
        sampling, arguments = order.sampling, self._chat(order.prompt, lead)
        arguments |= {"stream": True, "stream_options": {"include_usage": True}}
        arguments |= {"max_tokens": order.max_new_tokens - len(order.lead), "top_p": sampling.top_p}
        arguments |= {
            "temperature": sampling.temperature,
            "presence_penalty": sampling.presence_penalty,
            "frequency_penalty": sampling.frequency_penalty,
            "seed": zlib.crc32(repr(sampling.key).encode()) >> 1,
        }
        # Those that are switched off are sent too, since servers have defaults of their own.
        arguments["extra_body"] |= {
            "top_k": sampling.top_k or -1,
            "min_p": sampling.min_p,
            "repetition_penalty": sampling.repetition_penalty,
            "repeat_penalty": sampling.repetition_penalty,  # llama.cpp's name
        }
        if order.grammar is not None:
            schema = {"name": "reply", "schema": order.grammar}
            arguments["response_format"] = {"type": "json_schema", "json_schema": schema}
        return arguments

    def _chat(self, chat: Chat, lead: str) -> dict[str, Any]:
        messages, extra = list(chat.messages), dict[str, Any]()
        if lead:
            messages.append({"role": "assistant", "content": lead})
            if self.continues:
                extra |= {"continue_final_message": True, "add_generation_prompt": False}
            else:
                messages.append({"role": "user", "content": _GO_ON})
        if chat.is_thinking is not None:
            extra["chat_template_kwargs"] = {"enable_thinking": chat.is_thinking}
        if self.is_ollama and chat.is_thinking is False:
            extra["reasoning_effort"] = "none"
        arguments: dict[str, Any] = {"model": self.model, "messages": messages, "extra_body": extra}
        if self.gives_probabilities:
            arguments |= {"logprobs": True, "top_logprobs": _ALTERNATIVES}
        return arguments

    def check_whole(self, chat: Chat, num_read: int) -> None:
        """Ollama cuts a long prompt without a word. No tokenizer makes fewer tokens than there are words."""
        num_words = sum(len(message["content"].split()) for message in chat.messages)
        if 0 < num_read < num_words or num_read >= self.context_length:
            raise ContextFullError(
                f"The server read only {num_read:,} tokens of a prompt of {num_words:,} words. "
                "Give it a longer context (OLLAMA_CONTEXT_LENGTH for Ollama), or lower max_passages."
            )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except PoragError:
            raise
        except openai.APIStatusError as error:
            body = error.body
            cause = str(body.get("message", body) if isinstance(body, dict) else body)[:300]
            if _TOO_LONG.search(cause):
                raise ContextFullError(f"The prompt does not fit the server's context: {cause}") from error
            raise BackendError(f"The server at {self.url} answered {error.status_code}: {cause}") from error
        except Exception as error:  # In mid-stream, the HTTP library's own errors come through.
            if "Timeout" in type(error).__name__:
                raise BackendError(f"The server at {self.url} did not answer in time.") from error
            cause = str(error.__cause__ or error) or type(error).__name__
            raise BackendError(f"The connection to the server at {self.url} failed: {cause}") from error
