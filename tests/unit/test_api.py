"""`import earmark as em`: few names, all documented, and all that notebooks import."""

import re
import subprocess
import sys

import api_page
import pytest
from cells import NOTEBOOKS, code_cells

import earmark as em


def test_the_reference_page_is_current():
    assert api_page.PAGE.read_text() == api_page.page(), "Run make api"


def test_every_name_has_a_docstring_with_an_example():
    documented = [name for name, _, text in api_page.definitions() if "Example:" in (text or "")]
    assert sorted(documented) == sorted(em.__all__)


@pytest.mark.parametrize("name", [path.stem for path in sorted(NOTEBOOKS.glob("[0-9]*.ipynb"))])
def test_a_notebook_uses_only_the_public_names(name):
    cells = code_cells(name)
    code = "\n".join(source for source, _ in cells)
    assert re.findall(r"^ *(?:from|import) earmark.*", code, re.M) == ["import earmark as em"]
    assert set(re.findall(r"\bem\.(\w+)", code)) <= set(em.__all__)
    (parameters,) = [source for source, tags in cells if "parameters" in tags]
    assert len(re.findall(r"^\w+:", parameters, re.M)) <= 30


def test_importing_earmark_loads_nothing_else():
    code = "import earmark, sys; print(*(m for m in sys.modules if m.startswith(('earmark.', 'numpy'))))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_an_import_of_0_2_points_to_the_changelog():
    with pytest.raises(ImportError, match="CHANGELOG.md"):
        from earmark.display import page  # noqa: F401
