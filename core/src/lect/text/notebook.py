"""A program as a notebook shows it: its inputs and outputs, and its text in colour."""

from __future__ import annotations

import re
from html import escape

_MAX_LINES, _MAX_LINE_LENGTH = 1000, 400

# Notebooks strip style sheets, so styles are inline. These colours read on light and on dark.
_STYLES = {
    "string": "color:#2e9960",
    "type": "opacity:.6",
    "value": "color:#c0721c",
    "op": "color:#5578e8;font-weight:600",
}
_TOKEN = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\])*")
      | (?P<type>\btensor<(?:[^<>]|<[^<>]*>)*>)
      | (?P<value>[%@][\w.$-]+)
      | (?P<op>\b[A-Za-z_]\w*\.[\w.]+)
      | [^"%@\w]+ | \w+ | .""",
    re.VERBOSE,
)


def as_html(text: str, title: str, subtitle: str) -> str:
    heading = f"<b>{escape(title)}</b>" + (f": {escape(subtitle)}" if subtitle else "")
    lines = text.splitlines()
    shown = [_coloured(line) for line in lines[:_MAX_LINES]]
    if len(lines) > _MAX_LINES:
        shown.append(f"… and {len(lines) - _MAX_LINES:,} more lines, which print(program) shows")
    text = "\n".join(shown)
    return (
        '<div style="border:1px solid #8884;border-radius:8px">'
        f'<div style="padding:8px 12px;border-bottom:1px solid #8884">{heading}</div>'
        '<pre style="margin:0;padding:8px 12px;max-height:28em;overflow:auto;white-space:pre">'
        f"{text}</pre></div>"
    )


def _coloured(line: str) -> str:
    def spell(token: re.Match[str]) -> str:
        style, text = _STYLES.get(token.lastgroup or ""), escape(token[0])
        return f'<span style="{style}">{text}</span>' if style else text

    return _TOKEN.sub(spell, line[:_MAX_LINE_LENGTH]) + "…" * (len(line) > _MAX_LINE_LENGTH)
