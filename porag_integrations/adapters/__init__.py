"""What the LangChain and LlamaIndex classes share."""
