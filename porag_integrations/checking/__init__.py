"""Whether the passages bear an answer out."""
