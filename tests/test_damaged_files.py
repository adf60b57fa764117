"""Each reader, given a damaged file, ends in a result or in BadInput that names the file. The damage is seeded."""

import gzip
import io
import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from handwritten import subjects_in, written
from test_docs import examples
from test_model_files import MODULE, SMALL

from difftest.base import documents
from difftest.base.errors import BadInput, at
from difftest.bugs import known
from difftest.campaign import merging, settings
from difftest.campaign.request import Request
from difftest.campaign.results import Results, read_record
from difftest.campaign.store import Campaign
from difftest.commands.showing import shown
from difftest.inputs import oplists, userfiles
from difftest.ir import archives

ROOT = Path(__file__).parent.parent
RELEASED = ROOT / "tests/released"
EFFORT = int(os.environ.get("DAMAGE_EFFORT", 1))  # A factor on the number of seeds, for a longer search.
JUNK = [
    None, True, -1, 0, 3, 2**63, 10**400, 1.5, 1e308, float("nan"), float("inf"), "", "x", "..", "a/b", "\0", "\ud800",
    "²", "(", "a{99999999999999999999}", [], [[]], [0], ["x"], [None], [{}], {}, {"x": 1}, {"x": []}, {"x": "y"},
]  # fmt: skip


def damaged_bytes(rng, raw):
    start = rng.randrange(len(raw))
    end = start + rng.choice([1, 1, 4, 40])
    filling = rng.choice(
        [b"", rng.randbytes(1), bytes(end - start), raw[start:end] * 2, b"[" * 5000, b"9" * 5000]
    )
    if rng.random() < 0.2:
        return raw[:start]
    if rng.random() < 0.4:  # A binary format survives only damage that moves nothing.
        return raw[:start] + rng.randbytes(1) + raw[start + 1 :]
    return raw[:start] + filling + raw[end:]


def damaged_json(rng, raw):
    """Still JSON, with one value replaced, dropped, or put under another key."""
    parent, key = (root := [json.loads(raw)]), 0
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9:
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    if parent is root or rng.random() < 0.75:
        parent[key] = rng.choice(JUNK)
    else:
        value = parent.pop(key)
        if isinstance(parent, dict) and rng.random() < 0.5:
            parent[str(rng.choice(JUNK))] = value
    return json.dumps(root[0]).encode()


def damaged_member(rng, raw):
    """The archive itself stays whole, so that the damage gets past its checksums."""
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(raw)) as whole, zipfile.ZipFile(content, "w") as archive:
        victim = rng.choice([member.filename for member in whole.infolist() if member.file_size] or [None])
        for name in whole.namelist():
            member = whole.read(name)
            archive.writestr(name, damaged_bytes(rng, member) if name == victim else member)
    return content.getvalue()


def damaged_value(rng, raw):
    lines = raw.decode().splitlines()
    place = rng.randrange(len(lines))
    junk = json.dumps(rng.choice(JUNK)).replace("Infinity", "inf").replace("NaN", "nan")
    lines[place] = f"{lines[place].partition(' = ')[0].strip('[]')} = {junk}"
    return "\n".join(lines).encode()


def damage(rng, file):
    raw = file.read_bytes()
    if rng.random() < 0.3 or file.suffix in (".py", ".onnx", ".txt"):
        raw = damaged_bytes(rng, raw)
    elif file.suffix == ".gz":
        raw = gzip.compress(damaged_json(rng, gzip.decompress(raw)))
    else:
        raw = {".json": damaged_json, ".npz": damaged_member, ".pt2": damaged_member, ".toml": damaged_value}[
            file.suffix
        ](rng, raw)
    file.write_bytes(raw)


def survives(read, files, seeds, named=None):
    """`read` gets one of the files, damaged. A refusal must hold its name, or else `named`."""
    refused = 0
    for seed in range(seeds * EFFORT):
        rng = random.Random(seed)
        file = rng.choice(sorted(files))
        whole = file.read_bytes()
        damage(rng, file)
        try:
            read(file)
        except BadInput as error:
            assert str(named or file) in str(error), f"seed {seed}, {file}"
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}, {file}")
            raise
        file.write_bytes(whole)
    assert refused


def copies(files, folder):
    return [Path(shutil.copy(file, folder)) for file in files]


def test_a_case(tmp_path):
    survives(lambda file: shown(file, "text"), copies(ROOT.glob("corpora/scenarios/*.json"), tmp_path), 200)


def test_a_spec(tmp_path):
    (tmp_path / "spec.json").write_text(examples("specs.md", "json")[0])
    survives(userfiles.read_spec, [tmp_path / "spec.json"], 200)


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_a_known_bug(tmp_path):
    survives(known.read, copies(sorted(ROOT.glob("corpora/known/*.json"))[::9], tmp_path), 200)


def test_an_archive(tmp_path):
    np.savez(tmp_path / "plain.npz", x=np.ones((2, 3), "float32"), y=np.array(True))
    np.savez_compressed(tmp_path / "packed.npz", x=np.arange(9))
    survives(archives.read, list(tmp_path.iterdir()), 200)


def test_an_op_list(tmp_path):
    files, graph = copies(RELEASED.glob("oplist/tuples.*"), tmp_path), tmp_path / "tuples.oplist.json"

    def read(_):
        with at(graph):
            form, data = userfiles.form_of(documents.read_text(graph))
            if form == "oplist":
                oplists.read(graph, data)

    survives(read, files, 200, named=graph)


def test_an_op_list_as_far_as_tvm(tmp_path, session, current):
    files, graph = copies(RELEASED.glob("oplist/tuples.*"), tmp_path), tmp_path / "tuples.oplist.json"
    survives(lambda _: userfiles.read(session, [current], graph, userfiles.Choices()), files, 15, named=graph)


def test_an_onnx_model(tmp_path, session, current):
    model = onnx.parser.parse_model(SMALL)
    onnx.save(model, tmp_path / "binary.onnx")
    written(tmp_path / "parsed.txt", SMALL)
    written(tmp_path / "printed.txt", str(model))
    survives(lambda file: subjects_in(session, [current], file), list(tmp_path.iterdir()), 300)


def test_an_exported_torch_program(tmp_path, session, current):
    import torch

    torch.manual_seed(0)
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),)), tmp_path / "net.pt2")
    survives(lambda file: subjects_in(session, [current], file), [tmp_path / "net.pt2"], 30)


def test_a_script_and_a_module(tmp_path, session, current):
    module = MODULE.format("exp")
    written(tmp_path / "module.py", module)
    written(tmp_path / "script.py", f'{module}\nrelax.build(tvm.IRModule({{"main": main}}), "llvm")\n')
    survives(lambda file: subjects_in(session, [current], file), list(tmp_path.iterdir()), 30)


def test_a_case_with_a_schedule_or_of_a_model(tmp_path):
    names = ("compute-at-two-reads", "onnx-is-inf-signs", "torch-celu-alpha")
    files = copies([ROOT / f"corpora/known/{name}.json" for name in names], tmp_path)
    survives(lambda file: shown(file, "text"), files, 200)


def test_the_settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.difftest]\ntvm = ["mine"]\nknown = "bugs"\nspec = "spec.json"\ntimeout = 60\nseed = 1\nprofile = "ci"\n'
        '[tool.difftest.profiles.ci]\ntime = "4h"\njobs = 2\n'
    )

    def read(_):
        documents.dumps(Request.of(settings.read(tmp_path), {}, {}).remembered())

    survives(read, [tmp_path / "pyproject.toml"], 200)


@pytest.mark.parametrize("name", ["campaign-1", "campaign-2/shard-1"])
def test_a_campaign_folder(tmp_path, name, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    out = shutil.copytree(RELEASED / name, tmp_path / "night")

    def use(_):
        folder = shutil.copytree(out, tmp_path / "night-copy")
        try:
            campaign = Campaign(folder)
            campaign.resume(read_record(folder)["state"].get("seed", 0))
            with at(folder):
                Request.of({}, campaign.state, {})
            campaign.finish()
            json.dumps(Results(out).load().to_json())
            if name != "campaign-1":
                merging.check([out], tmp_path / "merged")
                merged = Campaign(tmp_path / "merged")
                merging.merge([out], merged)
                merging.missing_parts(merged.state)
                merged.finish()
        finally:
            shutil.rmtree(folder)
            shutil.rmtree(tmp_path / "merged", ignore_errors=True)

    files = [*[out / "campaign.json"] * 3, *out.glob("shards/*"), *out.glob("findings/999253/*.json")]
    survives(use, files, 30, named=out)
