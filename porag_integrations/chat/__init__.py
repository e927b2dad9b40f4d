"""From messages, passages and tools to a prompt, and from a reply to its thinking, text and calls."""
