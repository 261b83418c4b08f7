"""What a simulated program saves must never replace a real checkpoint."""

import os
import pickle
import shutil
from os import remove
from pathlib import Path

import metafx
import numpy
import pytest
import torch
from models import llama_model
from safetensors.torch import load_file, save_file
from torch import nn, save


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def through_open_file(state, path):
    with open(path, "wb") as file:
        torch.save(state, file)


def through_temporary_file(state, path):
    torch.save(state, f"{path}.tmp")
    os.replace(f"{path}.tmp", path)


def after_rotating(state, path):
    os.rename(path, "run/older.pt")
    os.rename("run/older.pt", "run/oldest.pt")
    torch.save(state, path)


def into_a_cleared_folder(state, path):
    shutil.rmtree("run")
    os.makedirs("run")
    torch.save(state, path)


def through_a_link(state, path):
    os.symlink(os.path.abspath(path), "latest.pt")
    torch.save(state, "latest.pt")
    os.remove("latest.pt")


WRITERS = {
    "torch.save": torch.save,
    "imported by name": save,
    "old format": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "open file": through_open_file,
    "temporary file": through_temporary_file,
    "rotation": after_rotating,
    "cleared folder": into_a_cleared_folder,
    "link": through_a_link,
    "safetensors": save_file,
    "pickle": lambda state, path: Path(path).write_bytes(pickle.dumps(state)),
    "numpy": lambda state, path: state["bias"].cpu().numpy().tofile(path),
    "copy": lambda state, path: shutil.copyfile(__file__, path),
}
if hasattr(torch.jit, "save"):
    WRITERS["torchscript"] = lambda state, path: torch.jit.save(torch.jit.script(nn.Linear(2, 2)), path)


@pytest.fixture
def real():
    os.mkdir("run")
    torch.save(nn.Linear(3, 3).state_dict(), "run/model.pt")
    Path("run/oldest.pt").write_text("also precious")
    return contents()


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_real_checkpoint_stays(real, write):
    with metafx.simulate("h100") as simulation:
        model = nn.Linear(300, 300).cuda()
        model(torch.ones(300).cuda())
        write(model.state_dict(), "run/model.pt")
        assert os.stat("run/model.pt").st_size == len(real["run/model.pt"])
    assert contents() == real
    assert any("which is left as it was" in line for line in simulation.profile().to_dict()["assumptions"])


def test_what_gets_past_the_replacements_is_refused(real):
    with pytest.raises(PermissionError, match=r"model\.pt"), metafx.simulate():
        remove("run/model.pt")
    assert contents() == real
    remove("run/model.pt")


@pytest.mark.parametrize("path", ["run/model.pt", "new.pt"])
def test_a_program_loads_what_it_has_saved(real, path):
    with metafx.simulate("h100"):
        model = nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300)).cuda()
        torch.save({"epoch": 3, "model": model.state_dict()}, path)
        assert torch.load(path)["model"]["0.weight"].is_cuda
        loaded = torch.load(path, map_location="cpu")
        assert loaded["epoch"] == 3 and not loaded["model"]["0.weight"].is_cuda
        model.load_state_dict(loaded["model"])
        save_file(model.state_dict(), "new.safetensors")
        model.load_state_dict(load_file("new.safetensors"))
    assert contents() == real


def test_a_real_checkpoint_can_be_loaded(real):
    llama_model().save_pretrained("llama")
    with metafx.simulate("h100") as simulation:
        assert torch.load("run/model.pt", map_location="cuda")["weight"].is_cuda
        model = type(llama_model()).from_pretrained("llama", dtype=torch.bfloat16).cuda()
        model(torch.ones(1, 4, dtype=torch.long).cuda())
    report = simulation.profile().to_dict()
    assert report["memory"]["at_peak"]["parameters"] == 2 * report["parameters"] == 2 * llama_model().num_parameters()


def test_logs_and_downloads_stay_and_nothing_that_a_later_run_would_load():
    with metafx.simulate():
        numpy.save("download.npy", numpy.ones(3))
        model = llama_model()
        features = model(torch.ones(1, 4, dtype=torch.long)).logits
        numpy.save("features.npy", features.detach().numpy())
        model.save_pretrained("run/checkpoint-3")
        Path("run/log.txt").write_text("first")
        Path("run/log.txt").write_text("second")
        pickled = pickle.dumps(model.state_dict())
    assert contents().keys() == {"download.npy", "run", "run/log.txt"}
    assert Path("run/log.txt").read_text() == "second"
    with pytest.raises(metafx.Error, match="saved in a simulation"):
        pickle.loads(pickled)
