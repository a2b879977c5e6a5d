"""An executed notebook as one self-contained page. Its equations are MathML, and need no script."""

import html
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


def document(title: str, body: str) -> str:
    style = Path(__file__).with_name("style.css").read_text() + HtmlFormatter().get_style_defs(
        ".source pre"
    )
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{html.escape(title)}</title><style>{style}</style></head><body>{body}</body></html>"
    )


def _equation(latex: str, options: dict[str, Any]) -> str:
    try:
        return convert(latex, display="block" if options["display_mode"] else "inline")
    except Exception:  # a user's notebook may hold LaTeX that the converter doesn't know
        return f"<code>{html.escape(latex)}</code>"


@cache
def _markdown() -> MarkdownIt:
    return (
        MarkdownIt("commonmark", {"html": False})
        .enable("table")
        .use(dollarmath_plugin, renderer=_equation)
    )


def _text(lines: str | list[str]) -> str:
    plain = re.sub(r"\x1b\[[0-9;]*m", "", "".join(lines))
    return f"<pre>{html.escape(plain)}</pre>"


def _output(output: dict[str, Any]) -> str:
    data = output.get("data", {})
    if output["output_type"] == "error":
        return f'<div class="error">{_text([line + chr(10) for line in output["traceback"]])}</div>'
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            alt = html.escape(output["metadata"].get(kind, {}).get("alt", ""))
            return f'<img alt="{alt}" src="data:{kind};base64,{"".join(data[kind])}">'
    return "".join(data.get("text/html", [])) or _text(
        output.get("text") or data.get("text/plain", "")
    )


def notebook_page(path: Path) -> str:
    parts, number = ['<p><a href="index.html">Back to the report</a></p>'], 0
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown" and "papermill-error-cell-tag" not in cell[
            "metadata"
        ].get("tags", []):
            parts.append(_markdown().render(source))
        elif cell["cell_type"] == "code":
            number += 1
            code = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True))
            anchor = f'<a class="number" href="#cell-{number}">{number}</a>'
            parts.append(f'<div class="source" id="cell-{number}">{anchor}<pre>{code}</pre></div>')
            parts += [f'<div class="output">{_output(output)}</div>' for output in cell["outputs"]]
    return document(path.stem, "\n".join(parts))
