"""Batched decoding over a transformers model. Needs only torch and transformers; knows no documents."""
