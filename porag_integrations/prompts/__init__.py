"""Every word that a model is shown, and the parser of its replies."""
