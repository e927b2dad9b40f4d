import pytest

from porag_integrations.index import loaders


@pytest.fixture
def without_ocr(monkeypatch):
    monkeypatch.setattr(loaders, "has_ocr", lambda: False)
