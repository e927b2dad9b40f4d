"""Faster linear layers for CPUs, for the language model and for the small encoders alike."""
