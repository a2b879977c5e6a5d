"""The cells of an executed notebook as self-contained HTML. Equations are MathML."""

import base64
import html
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from bs4 import BeautifulSoup
from latex2mathml.converter import convert
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

CODE_STYLE = HtmlFormatter().get_style_defs(".source pre")
PNG_WIDTH = slice(16, 20)  # where a PNG's header has it
SMALLEST_SCALE = 0.65  # on a phone, a picture scrolls sideways rather than shrink further
ACTIVE = ["script", "iframe", "object", "embed", "meta", "base", "link", "form"]
MAYBE_ACTIVE = re.compile(rf"<({'|'.join(ACTIVE)})|[\s\"'/]on[a-z]+\s*=", re.IGNORECASE)


def cells_html(path: Path) -> str:
    """A notebook that is cut short raises ValueError."""
    notebook = nbformat.v4.to_notebook_json(json.loads(path.read_text(encoding="utf-8")))
    return _template().render(cells=notebook.cells)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(autoescape=True)
    templates.filters |= {"markdown": _markdown, "python": _python, "inert": _inert}
    templates.filters |= {"strip_ansi": strip_ansi, "least_width": _least_width}
    return templates.from_string(Path(__file__).with_name("notebook.html.j2").read_text("utf-8"))


class _Renderer(IPythonRenderer):
    """Jupyter's Markdown, with equations that a browser sets by itself."""

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        anchor = "-".join(re.findall(r"\w+", re.sub(r"<.*?>|&\w+;", "", text)))
        return f'<h{level} id="{anchor}">{text}</h{level}>'

    def block_math(self, body: str) -> str:
        return f'<div class="output">{_equation(body, "block")}</div>'

    def inline_math(self, body: str) -> str:
        return _equation(body, "inline")

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")


def _equation(latex: str, display: str) -> str:
    try:
        return convert(latex, display=display)
    except Exception:  # a user's notebook may hold LaTeX that the converter doesn't know
        return f"<code>{html.escape(latex)}</code>"


def _markdown(source: str, attachments: dict[str, Any]) -> str:
    renderer = _Renderer(escape=True, attachments=attachments)
    try:
        return _inert(MarkdownWithMath(renderer=renderer).render(source))
    except Exception:  # such as a picture whose attachment is gone
        return f"<pre>{html.escape(source)}</pre>"


@cache
def _python(source: str) -> str:
    return highlight(source, PythonLexer(), HtmlFormatter(nowrap=True))


def _least_width(output: dict[str, Any], kind: str) -> int:
    """In pixels, for a picture of this kind."""
    width = output["metadata"].get(kind, {}).get("width", 0)
    if kind == "image/png" and not width:
        width = int.from_bytes(base64.b64decode(output["data"][kind][:32])[PNG_WIDTH])
    return round(int(width) * SMALLEST_SCALE)


def _inert(fragment: str) -> str:
    """The HTML without anything that would run, or lead elsewhere by itself."""
    if not MAYBE_ACTIVE.search(fragment):
        return fragment
    soup = BeautifulSoup(fragment, "html.parser")
    for tag in soup.find_all(ACTIVE):
        tag.decompose()
    for tag in soup.find_all(True):
        tag.attrs = {name: value for name, value in tag.attrs.items() if not name.startswith("on")}
    return str(soup)
