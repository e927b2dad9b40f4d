"""An answer as HTML: its text shaded by confidence, and each search with what it brought. No scripts."""

from html import escape
from pathlib import PurePath

from .answer import Answer, Retrieval, Source

# Translucent colours, so that it reads on a light or a dark notebook.
_STYLE = """
.porag{font:15px/1.5 system-ui,sans-serif;max-width:64em;overflow-wrap:anywhere}
.porag h1{font-size:1.15em;margin:0 0 .6em}
.porag .text{font-size:1.25em;line-height:1.8;white-space:pre-wrap;margin:0}
.porag .dim{opacity:.7;font-size:.87em}
.porag section{border-left:3px solid #8886;margin:1em 0 0;padding:0 0 0 .9em}
.porag section.hop{border-color:#e8590c}
.porag section p{margin:.15em 0}
.porag mark{background:none;color:inherit;border-bottom:2px solid #e8590c}
.porag details{margin:.3em 0;padding:.3em .6em;border-radius:5px;background:#8881}
.porag details.cited{background:#2f9e4426}
.porag details p{white-space:pre-wrap}
.porag summary{cursor:pointer}
"""
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="color-scheme" content="light dark"><title>{title}</title>
<body style="margin:1.5em">{body}</body></html>
"""


def page(answer: Answer, question: str = "") -> str:
    return _PAGE.format(title=escape(question or "Answer"), body=fragment(answer, question))


def fragment(answer: Answer, question: str = "") -> str:
    parts = [f"<h1>{escape(question)}</h1>"] if question else []
    if answer.thinking:
        parts.append(f"<details><summary>Thinking</summary><p>{escape(answer.thinking)}</p></details>")
    parts.append(f'<p class="text" dir="auto">{_shaded(answer)}</p>')
    if answer.tokens:
        scale = " ".join(_shade(f"&nbsp;{p:.0%}&nbsp;", p) for p in (1, 0.75, 0.5, 0.25))
        parts.append(f'<p class="dim">The model\'s confidence: {scale}</p>')
    parts += [f"<p>Tool call: <code>{escape(call.text)}</code></p>" for call in answer.tool_calls]
    parts += [f'<p class="dim">Warning: {escape(warning)}</p>' for warning in answer.warnings]
    parts += [_search(retrieval, answer.sources) for retrieval in answer.retrievals]
    # The last two classes keep Jupyter from reading dollar signs as mathematics.
    return f'<style>{_STYLE}</style><div class="porag tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _shaded(answer: Answer) -> str:
    pieces, end = [], 0
    for token in answer.tokens:
        shown = _shade(escape(answer.text[token.start : token.end]), token.probability)
        pieces += [escape(answer.text[end : token.start]), shown]
        end = token.end
    return "".join(pieces) + escape(answer.text[end:])


def _shade(html: str, probability: float) -> str:
    colour = f"rgba(250,140,0,{0.75 * (1 - probability):.2f})"
    return f'<span style="background:{colour}" title="{probability:.0%}">{html}</span>'


def _search(retrieval: Retrieval, sources: list[Source]) -> str:
    lines = ["<b>First search</b>"]
    if retrieval.hop:
        word = retrieval.word or ""
        lines = [
            f"<b>Hop {retrieval.hop}</b>: {escape(retrieval.reason)} fired on <mark>{escape(word)}</mark>"
        ]
        if retrieval.score is not None and retrieval.threshold is not None:
            lines[0] += (
                f' <span class="dim">score {retrieval.score:.2f}, threshold {retrieval.threshold:.2f}</span>'
            )
        draft = f"<s>{escape(retrieval.draft)}</s>" if retrieval.passage_ids else escape(retrieval.draft)
        lines.append(f'<span class="dim">Draft</span> {draft}')
    lines.append(f'<span class="dim">Query</span> {escape(retrieval.query)}')
    found = "".join(_passage(source) for source in sources if source.id in retrieval.passage_ids)
    body = "".join(f"<p>{line}</p>" for line in lines) + (found or '<p class="dim">Nothing new.</p>')
    return f'<section class="{"hop" * bool(retrieval.hop)}">{body}</section>'


def _passage(source: Source) -> str:
    place = [PurePath(source.source).name if source.source else None, source.page and f"page {source.page}"]
    notes = [*place, source.cited and "supports the answer", source.set_aside and "set aside"]
    heading = escape(source.title or " ".join(source.text.split()[:8]))
    return (
        f"<details{' class=cited open' * source.cited}><summary>[{source.number}] {heading} "
        f'<span class="dim">{escape(", ".join(str(note) for note in notes if note))}</span></summary>'
        f'<p dir="auto">{escape(source.text)}</p></details>'
    )
