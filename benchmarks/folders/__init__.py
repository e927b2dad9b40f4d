"""Folders of real documents, each with questions to ask of it."""
