import pytest

from porag_integrations import documents


@pytest.fixture
def without_ocr(monkeypatch):
    monkeypatch.setattr(documents, "has_ocr", lambda: False)
