"""A notebook in a kernel that stays alive, with cells edited, interrupted and run out of order."""

import re

import pytest
from cells import manual_cells
from helpers import rows_of, tones, write_rows
from jupyter_client.manager import start_new_kernel

from earmark.data.out_folder import are_whole
from earmark.system.files import read_json

PARAMETERS, OPEN = manual_cells()
CELLS = {
    "open": OPEN,
    "define": """import torch
from torch import nn

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, width), nn.Dropout(0.5), nn.Linear(width, 3))

    def forward(self, samples):
        return self.layers(samples[:, 8000:8064])
""",
    "build": """torch.manual_seed(run.seed)
network = Network()
model = em.Model(network, windows=em.Windows(length), logits=True)
x = torch.randn(len(run.train), length)
loader = torch.utils.data.DataLoader(list(zip(x, run.train.targets)), 4, shuffle=True)
""",
    "train": """learner = em.TorchLearner(network, nn.CrossEntropyLoss(), torch.optim.Adam(network.parameters()))
history = run.fit(learner, loader, em.Schedule(epochs, 0.01, "cosine"))
""",
    "finish": "run.finish(model, history=history)",
}
OWN_LOOP = """%%time
optimiser = torch.optim.SGD(network.parameters(), 0.01)
for epoch in range(epochs):
    for data, targets in loader:
        out = network(data)
        nn.functional.cross_entropy(out, targets).backward()
        optimiser.step()
history = None
"""


class Notebook:
    def __init__(self, folder):
        (folder / "notebooks").mkdir()
        self.manager, self.client = start_new_kernel(cwd=str(folder / "notebooks"))
        self.out, self.data = folder / "outputs/notebook-data", str(tones(folder / "data"))

    def run(self, *names, interrupt_at=None, **sources):
        """All that the cells showed, up to the first error. Each has an id, as in JupyterLab."""
        shown, client, failed = [], self.client, False
        for name, source in ({name: CELLS[name] for name in names} | sources).items():
            content = {"code": source, "silent": False, "stop_on_error": False}
            request = client.session.msg("execute_request", content, metadata={"cellId": name})
            client.shell_channel.send(request)
            while True:
                message = client.get_iopub_msg(timeout=300)
                if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                    continue
                if (content := message["content"]).get("execution_state") == "idle":
                    break
                failed |= message["msg_type"] == "error"
                traceback = "\n".join(content.get("traceback", []))
                shown.append(str(content.get("text") or content.get("data") or traceback))
                if interrupt_at and interrupt_at in shown[-1]:
                    interrupt_at = self.manager.interrupt_kernel()
            if failed:
                shown.append(" FAILED")
                break
        return re.sub(r"\x1b\[[\d;]*m", "", "".join(shown))

    def ok(self, *names, **sources):
        assert "FAILED" not in (text := self.run(*names, **sources)), text
        return text

    def parameters(self, extra="", **values):
        source = f"{PARAMETERS}width: int = 8\n{extra}"
        for name, value in ({"data": self.data} | values).items():
            source = re.sub(rf"(?m)^({name}: \w+) = .*", rf"\1 = {value!r}", source)
        self.ok(parameters=source)

    def run_all(self, extra="", edits=(), **values):
        self.parameters(extra, **values)
        return self.ok(**CELLS | dict(edits))

    def record(self, member, fold=1):
        return read_json(self.out / f"members/{member}/fold{fold}/provenance.json")

    def saved(self, member):
        table = (self.out / f"members/{member}/fold1/oof.csv").read_text()
        return self.record(member)["parameters"], table

    def joins(self, member):
        records = [self.record(member, fold) for fold in (1, 2)]
        return are_whole(records, records[0]["data"])


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    opened = Notebook(tmp_path_factory.mktemp("live"))
    yield opened
    opened.client.stop_channels()
    opened.manager.shutdown_kernel(now=True)


def test_training_again_gives_the_same_result_even_after_an_interrupt(notebook):
    text = notebook.run_all(member="cut", epochs=20)
    assert "step 20 of 20" in text and f"Saved in {notebook.out}/members/cut/fold1" in text
    assert "Warning" not in text and "torch.onnx" not in text
    whole = notebook.saved("cut")
    notebook.parameters(member="cut", epochs=10**6)
    assert "KeyboardInterrupt" in notebook.run("train", interrupt_at=" left")
    notebook.ok(scratch="torch.autocast_increment_nesting()")  # as when it lands in autocast's exit
    notebook.ok("finish")
    assert notebook.saved("cut") == whole
    notebook.parameters(member="cut", epochs=20)
    assert "Starting again" in notebook.ok("train", "finish")
    assert notebook.saved("cut") == whole


def test_the_record_has_the_values_used_and_the_earlier_fold_and_blend_move_aside(notebook):
    notebook.run_all(member="changed", epochs=5)
    (notebook.out / "submission.csv").write_text("of the first training")
    notebook.parameters(member="changed", epochs=7, width=3)
    assert "blend is out of date" in notebook.ok("train", "finish")
    used = notebook.saved("changed")[0]
    assert (used["epochs"], used["width"]) == (7, 8)
    (kept,) = notebook.out.glob("replaced/*changed*/provenance.json")
    assert read_json(kept)["parameters"]["epochs"] == 5
    (moved,) = notebook.out.glob("**/*submission.csv")
    assert moved.parent.name == "replaced" and moved.read_text() == "of the first training"


def test_cells_that_do_not_belong_together_save_nothing(notebook):
    notebook.run_all(member="mixed")
    before = notebook.saved("mixed")
    assert "not the one that was trained" in notebook.run("build", "finish")
    notebook.parameters(member="mixed", fold=2)
    assert "Some cells ran with fold = 1 and others with 2" in notebook.run("open", "finish")
    assert notebook.saved("mixed") == before and not notebook.record("mixed", 2)


def test_expressions_are_parameters_and_scratch_variables_are_not(notebook):
    notebook.run_all("rate = 1 / 4\nhalf: int = epochs // 2\nkind = range(3)", member="plain")
    expected = {"out": "", "data": notebook.data, "member": "plain", "fold": 1, "seed": 0}
    expected |= {"sample_rate": 16000, "epochs": 10, "width": 8, "rate": 0.25, "half": 5}
    assert notebook.saved("plain")[0] == expected
    notebook.ok(a="data = x[:2]\nout = network(data)", b="out = 3\nn: int = 4\nseed = np.ones(2)")
    notebook.ok("finish")
    assert notebook.saved("plain")[0] == expected
    assert "run the parameters cell again" in notebook.run("open")


@pytest.mark.parametrize("loop", [CELLS["train"], OWN_LOOP], ids=["fit", "own"])
def test_folds_join_only_if_their_code_and_values_agree(notebook, loop):
    def second_fold(epochs=2, **edits):
        notebook.run_all(member="code", fold=2, epochs=epochs, edits={"train": loop} | edits)
        return notebook.joins("code")

    notebook.run_all(member="code", epochs=2, edits={"train": loop})
    notebook.ok(scratch="network.eval()\nprint(model.predict(run.held_out))")
    assert second_fold(define=CELLS["define"] + "# a comment")
    assert not second_fold(define=CELLS["define"].replace("0.5", "0.1"))
    assert not second_fold(train=loop.replace("0.01", "0.02"))
    assert not second_fold(epochs=3)
    assert second_fold()
    code = (notebook.out / "members/code/fold2/cells.py").read_text()
    assert CELLS["define"] in code and loop in code and "print" not in code


def test_folds_trained_by_calls_of_one_function_join(notebook):
    notebook.run_all(member="calls")
    body = [
        OPEN.partition("globals())")[2].replace("fold=fold", "fold=k"),
        *list(CELLS.values())[2:],
    ]
    notebook.ok(function="def train(k, note):" + "".join(body).replace("\n", "\n    "))
    notebook.ok(first="train(1, 5)", second="train(2, 5)")
    assert notebook.joins("calls")
    notebook.ok(second="train(2, 6)")
    assert not notebook.joins("calls")


def test_the_recorded_seconds_leave_out_idle_time_and_scratch_cells(notebook):
    notebook.run_all(member="timed")
    notebook.ok(scratch="import time\nreal = time.monotonic\ntime.monotonic = lambda: real() + 999")
    notebook.ok("finish", restore="time.monotonic = real")
    assert 0 <= notebook.record("timed")["seconds"] < 999


def test_a_mistake_shows_the_users_own_lines(notebook):
    notebook.run_all(member="wrong")
    bad = CELLS["train"].replace("nn.CrossEntropyLoss()", "my_loss")
    text = notebook.run(
        train=f"def my_loss(a, b):\n    return nn.functional.l1_loss(a, b.T)\n{bad}"
    )
    assert "RuntimeError" in text and "l1_loss(a, b.T)" in text and "run.fit(" in text
    assert "loop.py" not in text and "functional.py" not in text
    assert "loop.py" in notebook.run(scratch="%tb")
    assert "ZeroDivisionError" in notebook.run(scratch="1 / 0")
    text = notebook.run(scratch="run.finish(network)")
    assert "Give it a model" in text and "Traceback" not in text


def test_a_dataset_from_a_cell_works_in_a_loaders_worker(notebook):
    notebook.run_all(member="workers")
    source = "class Rows(list): pass\nlist(torch.utils.data.DataLoader(Rows([7]), num_workers=1))"
    assert "tensor([7])" in notebook.ok(scratch=source)


def test_an_out_that_is_no_experiment_is_named(notebook):
    notebook.run_all(member="any")
    notebook.parameters(out="outputs/notebook-data", data="")
    text = notebook.run("open")
    assert "is not an experiment" in text and "notebooks/outputs/notebook-data" in text
    assert "Did you mean" in text and not (notebook.out.parents[1] / "notebooks/outputs").exists()


def test_data_settings_are_used_and_remembered_and_the_last_training_is_found(notebook, tmp_path):
    data, out = tones(tmp_path / "birds"), tmp_path / "elsewhere"
    rows = [(row["fname"], "bird", f"{row['label']}est") for row in rows_of(data / "train.csv")]
    write_rows(data / "train.csv", ("fname", "label", "species"), *rows)
    given = OPEN.replace("globals()", 'globals(), settings={"columns.label": "species"}')
    notebook.run_all(data=str(data), out=str(out), edits={"open": given})
    assert "['highest', 'lowest', 'midest']" in notebook.ok("open", scratch="print(run.classes)")
    assert "columns.lable" in notebook.run(open=given.replace("label", "lable"))
    find = "from earmark.experiment import trained_experiments\nprint(trained_experiments()[0])"
    assert notebook.ok(scratch=find).strip() == str(out)
