"""`data.pattern`: the label, group and fold that a file's name holds."""

import re

from earmark.errors import EarmarkError
from earmark.inference.names import stem
from earmark.readers.listings import Listing
from earmark.readers.problems import Problems

ROLES = ("label", "group", "fold")
PART = re.compile(r"(<\w*>|\*)")


class NamePattern:
    """A template such as <label>_<group>_<take>, or a regular expression with named groups.

    It is matched against the end of a path, with or without the extension.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        template = re.sub(r"\{(\w*)\}", r"<\1>", text)
        forms = [text] if "(?P<" in text else [_expression(template, span) for span in ("+?", "+")]
        try:
            self._forms = [re.compile(f"(?:.*/)?(?:{form})") for form in forms]
        except re.error as error:
            raise EarmarkError(f"data.pattern {text!r} can't be read: {error.msg}.") from error
        self.expression = self._forms[0].pattern
        self.roles = [role for role in ROLES if role in self._forms[0].groupindex]
        if not self.roles:
            raise EarmarkError(
                f"data.pattern {text!r} names no label, group or fold. "
                "For dog_anna_1.wav, write <label>_<group>_<take>"
            )

    def readings(self, path: str) -> list[dict[str, str]]:
        """Each different way in which the path fits."""
        found: list[dict[str, str]] = []
        for form in self._forms:
            if match := form.fullmatch(stem(path)) or form.fullmatch(path):
                parts = {role: match[role] or "" for role in self.roles}
                if parts not in found:
                    found.append(parts)
        return found

    def apply(self, rows: list[Listing], problems: Problems, *, labels: bool = True) -> None:
        """Fill in what the names say, with or without labels. A test clip's name need not fit."""
        for row in rows:
            found = self.readings(row.path)
            if len(found) == 1 or (found and row.split == "test"):
                row.group = found[0].get("group", row.group)
                if labels and len(found) == 1:
                    row.label = found[0].get("label", row.label)
                if row.split == "train":
                    row.fold = found[0].get("fold", row.fold)
            elif row.split == "train" and found:
                problems.add(
                    "that fit data.pattern in two ways",
                    f"{row.path!r} can be read as {found[0]} or as {found[1]}",
                    "In data.pattern, a named part such as <take> is one field, and * is several.",
                )
            elif row.split == "train":
                problems.add(
                    "that don't fit data.pattern", f"{row.path!r} does not fit {self.text!r}"
                )


def _expression(template: str, span: str) -> str:
    """A part ends at the template's own punctuation. `*` runs across it, and so does the label,
    as in sea_waves; or the group, where nothing else does."""
    pieces = PART.split(template)
    punctuation = re.escape("".join(re.findall(r"[\W_]", "".join(pieces[::2]))))
    elastic = "<label>" if "<label>" in pieces or "*" in pieces else "<group>"
    result = []
    for piece in pieces:
        if not PART.fullmatch(piece):
            result.append(re.escape(piece))
        elif piece == "*":
            result.append(f"[^/]{span.replace('+', '*')}")
        else:
            body = f"[^/]{span}" if piece == elastic else f"[^/{punctuation}]{span}"
            result.append(f"(?P<{piece[1:-1]}>{body})" if piece[1:-1] in ROLES else body)
    return "".join(result)
