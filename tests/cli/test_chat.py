"""`porag chat`, through a pipe and on a terminal."""

import io
import os
import signal
import sys

import pytest

from tests.frameworks.handbook import QUESTION, RIGHT
from tests.scripted import Script, scripted


@pytest.fixture
def chat(porag, local, monkeypatch):
    def run(typed, *flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        # With no prefix cache nothing is read ahead, so each prompt is a question's.
        plain = ["--retrieval", "once", "--grounding", "off", "--prefix-cache-bytes", "0"]
        return porag("chat", *local, *plain, *flags)

    return run


def test_follow_ups_see_the_conversation_until_it_is_forgotten(chat):
    with scripted(RIGHT) as script:
        result = chat(
            f"{QUESTION}\n\nWhen was she born?\n/new\n/what\nWhen is tea?\n/exit\nUnasked?\n", "--trace"
        )
    _, follow_up, fresh = script.prompts
    assert QUESTION in follow_up and f"assistant\n{RIGHT}" in follow_up and QUESTION not in fresh
    assert f"Search: {QUESTION} When was she born?" in result.err and result.err.count("Loading") == 1
    assert result.status == 0 and result.out.count("Sources") == 3 and "c.txt" in result.out


def test_ctrl_c_and_errors_end_an_answer_and_not_the_chat(chat, monkeypatch):
    logits, handler = Script.logits, signal.getsignal(signal.SIGINT)

    def interrupting(script, *arguments):
        if script.num_tokens == 5:
            signal.raise_signal(signal.SIGINT)
        return logits(script, *arguments)

    monkeypatch.setattr(Script, "logits", interrupting)
    with scripted(lambda prompt: RIGHT if QUESTION in prompt else "la\x1b " * 60) as script:
        result = chat(f"Sing about tea\n{'long ' * 900}\n{QUESTION}\n")
    assert result.status == 0 and "Stopped." in result.err and "context holds" in result.err
    assert result.out.count("la\ufffd") < 10 and "\x1b" not in result.out and RIGHT in result.out
    assert "Sing" not in script.prompts[-1] and signal.getsignal(signal.SIGINT) is handler


def test_flags_that_cannot_apply_end_it_at_once(chat):
    result = chat("Hi\n", "--samples", "3")
    assert result.status == 2 and "scaler" in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_the_up_arrow_recalls_a_question(model):
    import pexpect

    flags = ["--model", str(model), "--retrieval", "none", "--max-new-tokens", "3"]
    command = ["-m", "porag_integrations", "chat", *flags]
    with pexpect.spawn(sys.executable, command, timeout=200, env=os.environ | {"TERM": "xterm"}) as terminal:
        for keys, shown in (
            ("", "> "),
            ("Who is Mira?\r", "cut short"),
            ("", "> "),
            ("\x1b[A", "Who is Mira?"),
        ):
            terminal.send(keys)
            terminal.expect_exact(shown)
        terminal.send("\x15\x04")  # Ctrl-U clears the line, and Ctrl-D ends the chat.
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0
