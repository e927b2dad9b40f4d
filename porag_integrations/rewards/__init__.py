"""The reward heads that PORAG trains, and that Best-of-N rates with."""
