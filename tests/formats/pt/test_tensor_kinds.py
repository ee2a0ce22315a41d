"""Parameters, tied, nested and quantized tensors, and dtypes that can only be copied."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load

parametrize_zip_and_legacy = pytest.mark.parametrize("use_zip", [True, False])
COPY_ONLY_DTYPES = sorted(
    torch.storage._new_dtypes()
    - {torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2},
    key=str,
)


def replace_in_pickle(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new) if name.endswith(".pkl") else data)


@parametrize_zip_and_legacy
@pytest.mark.parametrize("to", [None, "bfloat16", "float8_e4m3fn", "int32"])
def test_parameter_and_requires_grad_are_kept(use_zip, to):
    saved = {
        "parameter": nn.Parameter(torch.ones(2)),
        "frozen": nn.Parameter(torch.ones(2), requires_grad=False),
        "leaf": torch.ones(2, requires_grad=True),
        "plain": torch.ones(2),
    }
    torch.save(saved, "in.pt", _use_new_zipfile_serialization=use_zip)
    actual = convert_and_load("in.pt", to=to)[0]
    actual["parameter"] = convert_and_load("in.pt:parameter", to=to)[0]
    for key, tensor in saved.items():
        assert type(actual[key]) is type(tensor) and actual[key].tolist() == [1, 1]
        assert actual[key].requires_grad == (tensor.requires_grad and to != "int32")


@parametrize_zip_and_legacy
def test_tied_tensors_are_written_once(use_zip):
    weight = torch.rand(300, 300)
    saved = {"a": weight, "b": weight.detach(), "c": nn.Parameter(weight), "row": weight[0], "d": weight[0]}
    torch.save(saved, "in.pt", _use_new_zipfile_serialization=use_zip)
    arrayctl.convert("in.pt", output="out.pt")
    actual = torch.load("out.pt")
    assert_bitwise_equal(actual, saved)
    a, b, c, row, d = (tensor.data_ptr() for tensor in actual.values())
    assert a == b == c != row == d and os.path.getsize("out.pt") < 1.1 * weight.nbytes


@pytest.mark.parametrize("suffix", [".pt", ".npz", ".safetensors", ".h5"])
@pytest.mark.parametrize("size", [3, 300])
def test_tied_tensors_from_deflated_storage(suffix, size, tiny_blocks):
    weight = torch.rand(size, 5)
    torch.save(saved := {"a": weight, "b": weight, "c": weight.T, "d": weight.T}, "in.pt")
    replace_in_pickle("in.pt", b"", b"")
    arrayctl.convert("in.pt", output=f"out{suffix}")
    assert_bitwise_equal(convert_and_load(f"out{suffix}")[0], saved)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("row_shape", [(), (3,)])
def test_nested_tensor_is_ragged(layout, row_shape):
    rows = [torch.rand(length, *row_shape) for length in (2, 0, 1, 4)]
    torch.save({"n": torch.nested.nested_tensor(rows, layout=layout), "y": torch.arange(4)}, "in.pt")
    expected = {"values": torch.cat(rows), "lengths": torch.tensor([2, 0, 1, 4])}
    assert_bitwise_equal(convert_and_load("in.pt")[0]["n"], expected)
    assert list(convert_and_load("in.pt", exclude="n")[0]) == ["y"]
    arrayctl.shard("in.pt", 2, output="shards")
    assert_bitwise_equal(torch.load(max(Path("shards").glob("*.pt")))["n"]["values"], torch.cat(rows[2:]))


def test_jagged_tensor_with_gaps():
    starts, lengths = torch.tensor([1, 0, 2]), torch.tensor([2, 4, 1])
    nested = torch.nested.narrow(torch.rand(3, 4, 2), 1, starts, lengths, layout=torch.jagged)
    torch.save(nested, "in.pt")
    assert_bitwise_equal(
        convert_and_load("in.pt")[0], {"values": torch.cat(nested.unbind()), "lengths": lengths}
    )


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_transposed_nested_tensor_needs_unbind(layout):
    nested = torch.nested.nested_tensor([torch.rand(2, 3), torch.rand(4, 3)], layout=layout).transpose(1, 2)
    torch.save(nested, "in.pt")
    assert_raises_without_side_effects(arrayctl.convert, "in.pt", output="out.pt", match=".unbind()")
    torch.save(nested.unbind(), "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt")[0], nested.unbind())


@pytest.mark.filterwarnings("ignore")
@parametrize_zip_and_legacy
def test_quantized_state_dict(use_zip):
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    state = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}).state_dict()
    state["q"] = torch.quantize_per_channel(torch.rand(2, 2), torch.ones(2), torch.zeros(2), 0, torch.quint8)
    torch.save(state, "in.pt", _use_new_zipfile_serialization=use_zip)
    assert_raises_without_side_effects(arrayctl.convert, "in.pt", output="out.pt", match=".dequantize()")
    actual = convert_and_load("in.pt", exclude=["*._packed_params._packed_params", "q"])[0]
    assert actual["0._packed_params.dtype"] is torch.qint8
    assert_bitwise_equal(actual["1.weight"], state["1.weight"])
    torch.save(state["q"].dequantize(), "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt")[0], state["q"].dequantize())


@pytest.mark.parametrize("known_name", [b"uint16", b"HalfStorage"])
def test_unknown_dtype_can_be_excluded(known_name):
    odd = torch.ones(2, dtype=torch.uint16 if known_name == b"uint16" else torch.half)
    torch.save({"odd": odd, "x": torch.ones(1)}, "in.pt")
    replace_in_pickle("in.pt", known_name, b"float7")
    assert_raises_without_side_effects(
        arrayctl.convert, "in.pt", output="out.pt", match=["float7", "--exclude 'odd'"]
    )
    assert list(convert_and_load("in.pt", exclude="odd")[0]) == ["x"]


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("dtype", COPY_ONLY_DTYPES, ids=str)
def test_copy_only_dtype(dtype):
    data = torch.arange(256, dtype=torch.uint8).reshape(8, 32)
    torch.save({"a": data.view(dtype), "b": data.view(dtype)[1::2]}, "in.pt")
    arrayctl.convert("in.pt", output="out.pt")
    actual = torch.load("out.pt")
    assert actual["a"].dtype == actual["b"].dtype == dtype
    assert_bitwise_equal([tensor.view(torch.uint8) for tensor in actual.values()], [data, data[1::2]])


def test_truncated_legacy_file_is_reported():
    torch.save({"x": torch.ones(2)}, "in.pt", _use_new_zipfile_serialization=False)
    data = Path("in.pt").read_bytes()
    for size in range(15, len(data)):
        Path("x.pt").write_bytes(data[:size])
        with pytest.raises(arrayctl.ArrayctlError, match=r"x\.pt: truncated"):
            arrayctl.info("x.pt")


def test_tied_tensors_stay_shared_after_cast():
    weight = torch.rand(30, 30)
    torch.save({"a": weight, "b": weight, "c": weight}, "in.pt")
    to = ["bfloat16", "c=float16"]
    for actual in (convert_and_load("in.pt", to=to)[0], arrayctl.load("in.pt", to=to)):
        assert_bitwise_equal(actual, {"a": weight.bfloat16(), "b": weight.bfloat16(), "c": weight.half()})
        assert actual["a"].data_ptr() == actual["b"].data_ptr()


def test_tensors_that_are_tied_in_only_one_member_are_not_shared():
    x, y = torch.zeros(2), torch.ones(2)
    torch.save({"a": x, "b": x}, "0.pt")
    torch.save({"a": x, "b": y}, "1.pt")
    actual = convert_and_load(["0.pt", "1.pt"], concat=True)[0]
    assert_bitwise_equal(actual, {"a": torch.cat([x, x]), "b": torch.cat([x, y])})


def test_load_keeps_parameter_and_requires_grad():
    torch.save([nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True), torch.ones(2)], "in.pt")
    actual = [(type(tensor), tensor.requires_grad) for tensor in arrayctl.load("in.pt", to="half")]
    assert actual == [(nn.Parameter, True), (torch.Tensor, True), (torch.Tensor, False)]


def test_copy_only_dtype_in_other_commands():
    data = torch.arange(8, dtype=torch.uint8).reshape(4, 2)
    torch.save({"scales": data.view(torch.float8_e8m0fnu), "x": torch.ones(4)}, "in.pt")
    arrayctl.cast("in.pt", "bfloat16", output="out.pt")
    for actual in (torch.load("out.pt"), arrayctl.load("in.pt", to="bfloat16")):
        assert actual["x"].dtype == torch.bfloat16 and actual["scales"].dtype == torch.float8_e8m0fnu
        assert torch.equal(actual["scales"].view(torch.uint8), data)
    assert arrayctl.info("in.pt", stats=True)["arrays"][0]["dtype"] == "float8_e8m0fnu"
    assert arrayctl.diff("in.pt", "out.pt")["equal"]
    torch.save({"scales": (data + 1).view(torch.float8_e8m0fnu), "x": torch.ones(4)}, "other.pt")
    assert not arrayctl.diff("in.pt", "other.pt", atol=10)["equal"]
    assert torch.equal(arrayctl.load("in.pt", rows="::-2")["scales"].view(torch.uint8), data[[3, 1]])
    assert_raises_without_side_effects(arrayctl.cast, "in.pt", "scales=float32", match="not cast")
    for output in ("out.npz", "out.h5"):
        assert_raises_without_side_effects(arrayctl.convert, "in.pt", output=output, match="--exclude")
        arrayctl.convert("in.pt", output=output, exclude="scales")
