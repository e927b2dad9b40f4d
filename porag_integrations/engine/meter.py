"""What one request costs, summed over its sequences."""

from dataclasses import dataclass


@dataclass(eq=False)
class Meter:
    generated_tokens: int = 0
    prefilled_tokens: int = 0
    forward_passes: int = 0
    evicted_tokens: int = 0
    kv_bytes: int = 0
    peak_kv_bytes: int = 0

    def allocate(self, num_bytes: int) -> None:
        """Negative to free."""
        self.kv_bytes += num_bytes
        self.peak_kv_bytes = max(self.peak_kv_bytes, self.kv_bytes)
