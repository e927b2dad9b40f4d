"""When LangChain's cache may answer for us."""

import json
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.globals import get_llm_cache

from porag_integrations.results import Searcher

from .messages import to_question


def cache_for(setting: BaseCache | bool | None, index: Searcher | None) -> BaseCache | bool | None:
    """The `cache` field for one call."""
    cache = setting if isinstance(setting, BaseCache) else None if setting is False else get_llm_cache()
    if cache is None:
        return setting
    # Without a fingerprint we could not tell that the documents have changed.
    return _RoleAware(cache) if index is None or hasattr(index, "fingerprint") else False


class _RoleAware(BaseCache):
    """Tells a chat from a string that reads the same: the model is shown them differently."""

    def __init__(self, cache: BaseCache) -> None:
        self._cache = cache

    @staticmethod
    def _key(prompt: str, llm_string: str) -> tuple[str, str]:
        question = to_question(prompt)
        if isinstance(question, str):
            return question, llm_string
        return json.dumps(question, sort_keys=True), f"chat {llm_string}"

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return self._cache.lookup(*self._key(prompt, llm_string))

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        self._cache.update(*self._key(prompt, llm_string), return_val)

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return await self._cache.alookup(*self._key(prompt, llm_string))

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        await self._cache.aupdate(*self._key(prompt, llm_string), return_val)

    def clear(self, **kwargs: Any) -> None:
        self._cache.clear(**kwargs)
