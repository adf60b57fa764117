"""Input that is too large is refused before its cost is paid, and one flag raises the limits."""

import io
import os
import tracemalloc
import zipfile

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32
from typer.testing import CliRunner

from difftest.base import documents, limits
from difftest.base.errors import BadInput, TooLarge, at
from difftest.cli.main import app
from difftest.inputs import values
from difftest.ir import archives, sizes
from difftest.ir.case import Case
from difftest.ir.program import Program
from difftest.ir.spec import Spec
from difftest.ops.typecheck import typed
from difftest.worker.messages import Parameter

NEARLY_THE_MOST = (4000, 4000)  # 61 MiB of float32.


@pytest.fixture
def in_little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_many_large_tensors_are_refused_before_any_is_computed(in_little_memory, dtype):
    with pytest.raises(TooLarge, match=r"total size .* 512 MiB; --scale-limits 8 or more"):
        case_of(*(bind(f"y{i} = ones", shape=NEARLY_THE_MOST, dtype=dtype) for i in range(60)))


def test_a_symbol_counts_at_the_size_that_the_inputs_give_it(in_little_memory):
    products = [bind(f"y{i} = outer x x") for i in range(60)]
    with pytest.raises(TooLarge, match="total size"):
        case_of(*products, x=np.ones(4000, "float32"), types={"x": "float32[n]"})


def test_a_tensor_counts_each_time_that_it_is_returned(in_little_memory):
    with pytest.raises(TooLarge, match="total size"):
        case_of(bind("x = ones", shape=NEARLY_THE_MOST, dtype="float32"), bind("y = tuple" + " x" * 60))


def test_a_block_counts_each_time_that_it_runs(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOTAL_BYTES", 100_000)
    step = bind("f = lambda", block(bind("b = cos a"), params={"a": "float32[1000]"}))
    calls = [bind(f"v{i + 1} = apply f v{i}") for i in range(30)]
    with pytest.raises(TooLarge, match="total size"):
        case_of(step, *calls, v0=np.random.default_rng(0).random(1000, "float32"))


def test_made_up_inputs_are_counted_before_they_are_made(in_little_memory):
    type_ = "float32[4000,4000]"
    with pytest.raises(TooLarge, match="total size"):
        values.for_parameters([Parameter(f"x{i}", type_, type_) for i in range(60)], {}, values.Range.MIXED)
    inputs = [{"shape": NEARLY_THE_MOST, "dtype": "float32"}] * 60
    with pytest.raises(TooLarge, match="total size"):
        Spec.from_json({"version": 1, "groups": [{"input_sets": [inputs]}]})


@pytest.mark.parametrize(("width", "complaint"), [(2, "limit of 20000 tensors"), (1, "nested deeper")])
def test_tuples_cannot_grow_without_end(width, complaint):
    with pytest.raises(BadInput, match=complaint):
        case_of(*(bind(f"t{i + 1} = tuple" + f" t{i}" * width) for i in range(2000)), t0=f32(1))


def test_an_archive_is_refused_by_the_sizes_that_it_states(tmp_path, in_little_memory):
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        for i in range(60):
            archive.writestr(f"x{i}.npy", b"")
            archive.filelist[-1].file_size = 61 * 2**20
    with pytest.raises(TooLarge, match=r"big\.npz: the total size of its arrays"):
        archives.read(tmp_path / "big.npz")


def test_an_array_that_claims_more_than_it_holds_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "liar.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(BadInput, match=r"liar\.npz: not an \.npz"):
        archives.read(tmp_path / "liar.npz")


def test_running_out_of_memory_names_the_file():
    with pytest.raises(TooLarge, match=r"big\.json: there is not enough memory"), at("big.json"):
        np.empty(2**60, "uint8")


def test_a_transformer_of_minilms_size_fits():
    """Its weights, each also transposed, and the results of its six layers for 256 tokens."""
    weights = [(384, 384)] * 4 + [(384, 1536)] * 2
    results = [(256, 384)] * 30 + [(256, 1536)] * 8 + [(12, 256, 256)] * 5
    shapes = [(30522, 384), (512, 384), *(2 * weights + results) * 6]
    main = block(*(bind(f"y{i} = ones", shape=shape, dtype="float32") for i, shape in enumerate(shapes)))
    sizes.check_total(Case(typed(Program(main)), ({},)))


def test_the_flag_raises_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv(limits.SCALE_VARIABLE, "1")  # So that what the flag sets is undone.
    file = tmp_path / "case.json"
    documents.write(file, case_of(bind("y = cos x"), x=f32(1)).to_json())
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", file.stat().st_size // 3 + 1)
    assert "--scale-limits 3 or more" in str(CliRunner().invoke(app, ["show", str(file)]).exception)
    assert CliRunner().invoke(app, ["show", str(file), "--scale-limits", "3"]).exit_code == 0
    os.environ[limits.SCALE_VARIABLE] = "lots"
    with pytest.raises(BadInput, match="DIFFTEST_SCALE_LIMITS is 'lots'"):
        documents.read(file)
