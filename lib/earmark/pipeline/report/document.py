"""What every page of the report has: its style, and a policy that allows no script or network."""

import html
from pathlib import Path

HERE = Path(__file__).parent
POLICY = (
    "default-src 'none'; img-src data:; media-src data: file: 'self'; style-src 'unsafe-inline'"
)
BACK = '<p><a href="index.html">Back to the report</a></p>'


def document(title: str, body: str, style: str = "") -> str:
    style = (HERE / "style.css").read_text(encoding="utf-8") + style
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{html.escape(title)}</title><style>{style}</style></head><body>{body}</body></html>"
    )
