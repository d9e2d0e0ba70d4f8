"""The notebooks run, reach the results that they describe, and are saved with their outputs."""

import pathlib
import re

import nbclient
import nbformat
import pytest

FOLDER = pathlib.Path(__file__).parents[2] / "notebooks"

# What must hold in each notebook's kernel after its last cell.
CLAIMS = {
    "1-tour.ipynb": [
        "all(abs(params[name] - truth[name]) < 0.1 for name in truth)",
        "step(guess, times, readings) == guess",
    ],
    "2-compiler.ipynb": ["len(stages.kernels) == 1", "stages.peak_bytes == x.nbytes"],
    "3-training.ipynb": ["accuracy > 0.97"],
    "4-loops.ipynb": [
        "accepted.mean() > 0.8",
        "(abs(draws.mean(0) - truth) < 3 * draws.std(0)).all()",
        "abs(grad(ever_infected)(2.0) - (s := ever_infected(2.0)) * (1 - s) / (2 * s - 1)) < 1e-9",
    ],
    "5-safety.ipynb": [
        "jit(cross_entropy)(logits, 1) == 1e4",
        "tnp.isfinite(grad(distance_flown)(at_rest)).all()",
    ],
    "6-libraries.ipynb": [
        "type(best).__module__.startswith('tracejit.')",
        "abs(best - truth).max() < 0.1",
        "(abs(draws.mean(0) - truth) < 3 * draws.std(0)).all() and draws.std(0).max() < 0.1",
    ],
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def showing(notebook):
    return [bool(cell.get("outputs")) for cell in notebook.cells]


def test_every_notebook_has_claims():
    assert sorted(path.name for path in FOLDER.glob("*.ipynb")) == sorted(CLAIMS)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_notebook_runs(name):
    saved, notebook = (nbformat.read(FOLDER / name, 4) for _ in range(2))
    notebook.cells += [nbformat.v4.new_code_cell(f"assert {claim}") for claim in CLAIMS[name]]
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": FOLDER}}).execute()
    assert not [x.text for x in outputs(notebook) if x.get("name") == "stderr" and "Warning" in x.text]
    assert showing(notebook)[: len(saved.cells)] == showing(saved), "run `make notebook-outputs`"


@pytest.mark.parametrize("name", CLAIMS)
def test_a_notebook_is_saved_as_it_ran_in_order(name):
    notebook = nbformat.read(FOLDER / name, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert any("image/png" in x.get("data", {}) for x in outputs(notebook))
    assert not [x for x in outputs(notebook) if x.output_type == "error" or x.get("name") == "stderr"]
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert all((FOLDER / link).exists() for link in re.findall(r"\]\(([^)]+)\)", prose))
