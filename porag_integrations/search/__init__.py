"""A request's view of the documents, in an index of ours or behind a framework's retriever."""
