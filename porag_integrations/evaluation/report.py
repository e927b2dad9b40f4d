"""What report.json says about a run."""

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from .dataset import Dataset
from .measures import Row, cost, quality, values
from .run_folder import FORMAT

_PACKAGES = ("porag-integrations", "torch", "transformers", "sentence-transformers", "chromadb", "numpy")


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def peak_memory() -> dict[str, int]:
    """The high-water marks of this process, where the platform keeps them."""
    peaks = {}
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peaks["peak_process_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peaks["peak_gpu_bytes"] = torch.cuda.max_memory_allocated()
    return peaks


def build_report(
    dataset: Dataset, settings: Mapping[str, Any], rows: Sequence[Row], earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """`earlier` is the report that this one replaces, which knows the memory of earlier processes."""
    measures = quality(dataset.name, rows)
    estimates = {name: measure.estimate() for name, measure in measures.items()}
    memory = dict(earlier.get("memory", {}))
    for name, peak in peak_memory().items():
        memory[name] = max(peak, memory.get(name, 0))
    memory["peak_kv_bytes"] = max(row["usage"]["peak_kv_bytes"] for row in rows)
    return {
        "format": FORMAT,
        **settings,
        "source": dataset.source,
        "questions": len(rows),
        "failures": sum(row["error"] is not None for row in rows),
        "metrics": values(measures),
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "cost": values(cost(rows)),
        "seconds": sum(row["run_seconds"] for row in rows),
        "memory": memory,
        "versions": dict(_versions()),
        "machine": {"platform": platform.platform(), "cpus": os.cpu_count()},
    }
