"""Notebook 03 in a kernel that stays alive, with its cells interrupted and run out of order."""

import pytest
from cells import code_cells
from helpers import tones
from jupyter_client.manager import start_new_kernel

from earmark.system.files import read_json

CELLS = [source for source, tags in code_cells("03") if "display" not in tags]
IMPORTS, PARAMETERS, *WORK = CELLS
OPEN, BUILD, TRAIN, FINISH = (
    next(cell for cell in WORK if text in cell)
    for text in ("open_fold(", "def classifier", "run.fit(", "run.finish(")
)


class Notebook:
    def __init__(self, folder):
        (folder / "notebooks").mkdir()
        self.manager, self.client = start_new_kernel(cwd=str(folder / "notebooks"))
        self.out = folder / "outputs/notebook-data"
        self.usual = {"data": str(tones(folder / "data")), "widths": [2] * 5 + [8], "batch_size": 4}

    def run(self, *cells, interrupt_at=None):
        """All that the cells printed or showed, up to the first error."""
        shown = []

        def collect(message):
            nonlocal interrupt_at
            content = message["content"]
            shown.append(
                str(
                    content.get("text")
                    or content.get("data")
                    or [content.get("ename"), content.get("evalue")]
                )
            )
            if interrupt_at and interrupt_at in shown[-1]:
                interrupt_at = self.manager.interrupt_kernel()

        for cell in cells:
            reply = self.client.execute_interactive(
                cell, output_hook=collect, stop_on_error=False, timeout=200
            )
            if reply["content"]["status"] != "ok":
                return "".join(shown) + " FAILED"
        return "".join(shown)

    def parameters(self, extra="", **values):
        lines = PARAMETERS.splitlines()
        for name, value in (self.usual | values).items():
            at = next(n for n, line in enumerate(lines) if line.startswith(f"{name}:"))
            lines[at] = f"{lines[at].partition(' = ')[0]} = {value!r}"
        return "\n".join([*lines, extra])

    def run_all(self, extra="", **values):
        text = self.run(IMPORTS, self.parameters(extra, **values), *WORK)
        assert "FAILED" not in text, text
        return text

    def saved(self, member):
        folder = self.out / "members" / member / "fold1"
        return read_json(folder / "provenance.json")["parameters"], (folder / "oof.csv").read_text()


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    opened = Notebook(tmp_path_factory.mktemp("live"))
    yield opened
    opened.client.stop_channels()
    opened.manager.shutdown_kernel(now=True)


def test_an_interrupted_training_starts_over_and_spoils_nothing(notebook):
    text = notebook.run_all(member="cut", steps=20)
    assert "step 20 of 20" in text and f"Saved in {notebook.out}/members/cut/fold1" in text
    whole = notebook.saved("cut")
    notebook.run(notebook.parameters(member="cut", steps=10**6))
    assert "KeyboardInterrupt" in notebook.run(TRAIN, interrupt_at=" left")
    notebook.run("torch.autocast_increment_nesting()")  # as when it lands in autocast's exit
    assert "FAILED" not in notebook.run(FINISH) and notebook.saved("cut") == whole
    assert "FAILED" not in notebook.run(notebook.parameters(member="cut", steps=20), TRAIN, FINISH)
    assert notebook.saved("cut") == whole


def test_the_record_has_the_values_that_were_used_and_the_earlier_fold_is_kept(notebook):
    notebook.run_all(member="changed", steps=5)
    text = notebook.run(notebook.parameters(member="changed", steps=7, hidden=[3]), TRAIN, FINISH)
    used = notebook.saved("changed")[0]
    assert (used["steps"], used["hidden"]) == (7, [128, 128]) and "is kept in" in text
    (kept,) = notebook.out.glob("replaced/*changed*/provenance.json")
    assert read_json(kept)["parameters"]["steps"] == 5


def test_cells_that_do_not_belong_together_save_nothing(notebook):
    notebook.run_all(member="mixed", steps=5)
    before = notebook.saved("mixed")
    assert "not the one that was trained" in notebook.run(BUILD, TRAIN.partition("\n")[0], FINISH)
    other_fold = notebook.parameters(member="mixed", steps=5, fold=2)
    assert "Some cells ran with fold = 1 and others with 2" in notebook.run(
        other_fold, OPEN, FINISH
    )
    assert notebook.saved("mixed") == before and not (notebook.out / "members/mixed/fold2").exists()


def test_a_plain_parameter_is_recorded_and_a_users_annotation_is_none(notebook):
    notebook.run("import numpy as np\nx: np.ndarray = np.ones(3)")
    notebook.run_all("dropout = 0.25", member="plain", steps=2, widths=[3] * 6)
    used = notebook.saved("plain")[0]
    assert used["dropout"] == 0.25 and "x" not in used


def test_an_out_that_is_no_experiment_is_named(notebook):
    notebook.run_all(member="any", steps=2)
    text = notebook.run(notebook.parameters(out="outputs/notebook-data", data=""), OPEN)
    assert "is no experiment" in text and "notebooks/outputs/notebook-data" in text
    assert "Did you mean" in text and not (notebook.out.parents[1] / "notebooks/outputs").exists()
