import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def benchmark_data():
    """The folder of benchmark samples, which is not part of the project."""
    folder = Path(os.environ.get("PORAG_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("benchmark samples are absent; set PORAG_DATA to their folder")
    return folder
