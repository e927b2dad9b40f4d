"""Running programs: what one request shares, and what each of its branches owns."""
