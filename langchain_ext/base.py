"""What `ChatPorag` and `PoragLLM` share."""

from typing import Any

from langchain_core.language_models import BaseLanguageModel
from pydantic import Field

from porag_integrations import Porag


class HoldsPorag(BaseLanguageModel):
    rag: Porag = Field(exclude=True, repr=False)
    options: dict[str, Any] = Field(exclude=True)

    @property
    def model_name(self) -> str:
        return self.rag.model_name

    @property
    def _llm_type(self) -> str:
        return "porag"

    def get_token_ids(self, text: str) -> list[int]:
        return (self.custom_get_token_ids or self.rag.tokenize)(text)
