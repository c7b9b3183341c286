import nbclient
import nbformat
import pytest
from helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# These follow a notebook's cell of parameters, so that nothing is downloaded.
OFFLINE = {
    "split_benchmarks": "CONFIGS, METHODS = ['split_digits'], ['finetune']",
    "photographs": "ENCODER = lambda images: images[:, ::56, ::56].reshape(len(images), -1)",
}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.core
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += "\n" + OFFLINE[path.stem]
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    assert "running on" in printed and "UserWarning" not in printed


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_install_cell_asks_for_a_source_and_gives_it_to_pip(path, monkeypatch):
    cell = next(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")
    commands = []
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("subprocess.run", lambda command, check: commands.append(command))
    with pytest.raises(SystemExit, match="Set SOURCE"):
        exec(cell)
    for source in ("https://example.com/oddl.git", "/content/oddl.whl"):
        exec(cell.replace('SOURCE = ""', f"SOURCE = {source!r}"))
    locations = [command[-1].partition(" @ ")[2] for command in commands]
    assert locations == ["git+https://example.com/oddl.git", "file:///content/oddl.whl"]
