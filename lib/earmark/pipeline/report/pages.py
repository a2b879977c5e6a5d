"""The cells of an executed notebook as self-contained HTML, by nbconvert. Equations are MathML."""

import base64
import html
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from latex2mathml.converter import convert
from nbconvert import TemplateExporter
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

CODE_STYLE = HtmlFormatter().get_style_defs(".source pre")
PREFERRED = ["text/html", "text/markdown", "image/svg+xml", "text/latex"]
PREFERRED += ["image/png", "image/jpeg", "text/plain"]
PNG_WIDTH = slice(16, 20)  # where a PNG's header has it
SMALLEST_SCALE = 0.65  # on a phone, a picture scrolls sideways rather than shrink further
ACTIVE = ["script", "iframe", "object", "embed", "meta", "base", "link", "form"]
MAYBE_ACTIVE = re.compile(rf"<({'|'.join(ACTIVE)})|[\s\"'/]on[a-z]+\s*=", re.IGNORECASE)


def cells_html(path: Path) -> str:
    """A notebook that is cut short raises ValueError."""
    notebook = nbformat.v4.to_notebook_json(json.loads(path.read_text(encoding="utf-8")))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    injected = any("injected-parameters" in cell.metadata.get("tags", []) for cell in code)
    for number, cell in enumerate(code, 1):
        overridden = injected and "parameters" in cell.metadata.get("tags", [])
        cell.metadata.update(number=number, overridden=overridden)
    return _exporter().from_notebook_node(notebook)[0]


@cache
def _exporter() -> TemplateExporter:
    exporter = TemplateExporter(
        raw_template=Path(__file__).with_name("notebook.html.j2").read_text(encoding="utf-8"),
        template_name="base",
        default_preprocessors=[],
        exclude_raw=True,
    )
    filters = {"markdown": _markdown, "python": _python, "inert": _inert, "image": _image}
    exporter.filters = filters | {
        "plain": lambda text: html.escape(strip_ansi(text)),
        "filter_data_type": lambda data: [kind for kind in PREFERRED if kind in data][:1],
    }
    return exporter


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


def _image(output: dict[str, Any], kind: str) -> str:
    data = output["data"][kind]
    encoded = base64.b64encode(data.encode()).decode() if kind == "image/svg+xml" else data
    facts = output["metadata"].get(kind, {})
    width = facts.get("width", 0)
    if kind == "image/png" and not width:
        width = int.from_bytes(base64.b64decode(data[:32])[PNG_WIDTH])
    return (
        f'<img alt="{html.escape(facts.get("alt", ""))}" src="data:{kind};base64,'
        f'{html.escape(encoded)}" style="min-width: {int(width) * SMALLEST_SCALE:.0f}px">'
    )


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
