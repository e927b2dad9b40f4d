"""From a question to an `Answer`. Start reading at respond.py."""
