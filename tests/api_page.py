"""docs/api.md, made from the docstrings: `make api`.

It reads the source and imports none of it, since TensorFlow and PyTorch can't share a process.
"""

import ast
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE, PAGE = ROOT / "lib/earmark", ROOT / "docs/api.md"
INTRODUCTION = """# API reference

A notebook's only import from Earmark is `import earmark as em`. The names on this page are the \
whole public API, and they keep working from release to release. Everything else in `lib/` may \
change. [The tutorial](tutorial.md) shows them in use.
"""
RETURNED = {  # classes that users are given, and never name
    "Experiment": "experiment",
    "Fold": "run",
    "Clips": "clips",
    "Analysis": "analysis",
    "Tagger": "model",
}


def definitions():
    """Each public name, with its statement and its docstring."""
    for line in ast.parse((PACKAGE / "__init__.pyi").read_text()).body:
        name = line.names[0].name
        body = ast.parse((PACKAGE / f"{line.module.replace('.', '/')}.py").read_text()).body
        for node, following in zip(body, [*body[1:], None], strict=True):
            if getattr(node, "name", None) == name:
                yield name, node, ast.get_docstring(node)
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                yield name, node, ast.get_docstring(ast.Module([following], []))


def signature(node):
    if isinstance(node, ast.Assign) or "property" in str(
        list(map(ast.unparse, node.decorator_list))
    ):
        return ""
    if isinstance(node, ast.ClassDef):
        if made := [own for own in node.body if getattr(own, "name", "") == "__init__"]:
            return signature(made[0])
        fields = [own for own in node.body if isinstance(own, ast.AnnAssign)]
        parts = [f.target.id + (f"={ast.unparse(f.value)}" if f.value else "") for f in fields]
        return f"({', '.join(parts)})"
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({re.sub(r'^self(, )?', '', ast.unparse(node.args))})"


def markdown(docstring):
    parts = re.split(
        r"^(Args|Attributes|Returns|Example):\n((?:(?: .*)?\n)*)", docstring + "\n", flags=re.M
    )
    blocks = [parts[0].strip()]
    for heading, body, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        body = textwrap.dedent(body).strip()
        if heading == "Example":
            blocks.append(f"```python\n{body}\n```")
        elif heading == "Returns":
            blocks.append(f"**Returns:** {' '.join(body.split())}")
        else:
            items = re.sub(r"\n +", " ", body)
            blocks.append(re.sub(r"^([^:\n]+):", r"- `\1`:", items, flags=re.M))
        blocks.append(after.strip())
    return "\n\n".join(filter(None, blocks))


def page():
    names = sorted(definitions(), key=lambda found: found[0].lower())
    blocks = [INTRODUCTION, "| Name | What it does |\n|---|---|"]
    for name, _, docstring in names:
        blocks[-1] += f"\n| [`{name}`](#{name.lower()}) | {docstring.splitlines()[0]} |"
    blocks.append("## Names")
    for name, node, docstring in names:
        blocks += [f"### {name}", f"`em.{name}{signature(node)}`", markdown(docstring)]
        blocks += methods(node, name)
    blocks.append("## What they return")
    trees = [ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))]
    classes = {n.name: n for tree in trees for n in tree.body if isinstance(n, ast.ClassDef)}
    for name, variable in RETURNED.items():
        blocks += [f"### {name}", markdown(ast.get_docstring(classes[name]))]
        blocks += methods(classes[name], variable)
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def methods(node, owner):
    """The public methods that have a docstring. A learner's are for Earmark to call."""
    if not isinstance(node, ast.ClassDef) or re.search("Learner|Adam|Muon", node.name):
        return []
    own = [m for m in node.body if isinstance(m, ast.FunctionDef) and m.name[0] != "_"]
    return [
        f"**`{owner}.{method.name}{signature(method)}`**\n\n{markdown(docstring)}"
        for method in own
        if (docstring := ast.get_docstring(method))
    ]


if __name__ == "__main__":
    PAGE.write_text(page())
