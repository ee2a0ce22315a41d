"""Every back end must produce the bytes and the errors of the reference implementation."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
import torch

from arrayctl import CastError
from arrayctl.devices import open_device
from arrayctl.devices.cuda import TorchDevice
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.dtypes import BY_NAME
from arrayctl.ops.cast.array import CastArray
from arrayctl.ops.cast.rules import Rules
from tests.ops.cast import reference
from tests.ops.cast.reference import COMPONENT_DTYPES, FLOAT_FORMATS, INVALID
from tests.support import (
    DTYPES,
    assert_bitwise_equal,
    create_random_array,
    get_numpy_dtype,
)

DEVICES = {"numpy": open_device("cpu", False), "torch": TorchDevice(torch.device("cpu"), False)}
if torch.cuda.is_available():
    DEVICES |= {"cuda": open_device("cuda", True), "cuda-unpinned": open_device("cuda:0", False)}
LOW_PRECISION_FLOATS = [name for name in FLOAT_FORMATS if get_numpy_dtype(name).itemsize < 4]


@pytest.fixture(params=["numpy", "torch", "cuda", "cuda-unpinned"])
def device(request):
    return DEVICES.get(request.param) or pytest.skip("no GPU")


def cast_array(device, values, target, **rules):
    source = InMemoryArray(BY_NAME[values.dtype.name], values)
    return (
        CastArray(source, BY_NAME[target], Rules(**rules), device, "x")
        .read_all()
        .view(get_numpy_dtype(target))
    )


def iter_option_sets(source, target):
    """Yield each combination of options that affects a cast from `source` to `target`."""
    is_integer = "int" in target
    roundings = (
        reference.ROUNDINGS
        if is_integer and (source in FLOAT_FORMATS or source in COMPONENT_DTYPES)
        else ["trunc"]
    )
    nans = [None, 1] if is_integer or target == "bool" else [None]
    for rounding, overflow, nan in itertools.product(roundings, ["error", "clamp", "wrap"], nans):
        yield {"round": rounding, "overflow": overflow, "nan": nan}
    yield {"exact": True}
    yield {"exact": True, "round": "ceil", "overflow": "clamp", "nan": 0}
    yield {"exact": True, "overflow": "wrap"}


def list_boundary_values():
    """Return range limits, rounding ties and subnormals, with both signs."""
    boundaries = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        0.9,
        255.9,
        3e9,
        *(2**bits for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64)),
    ]
    boundaries += [2**bits - 0.5 for bits in (7, 8, 15, 16, 31, 32)] + [2**bits + 0.5 for bits in (7, 15, 31)]
    for precision, min_exponent, max_value in FLOAT_FORMATS.values():
        half_ulp = 2 ** (max_value.bit_length() - precision - 1)
        boundaries += [max_value, max_value + half_ulp] if precision < 53 else [max_value]
        boundaries += [2.0 ** (min_exponent - precision + 1) * factor for factor in (0.5, 1, 1.5)] + [
            2.0**min_exponent
        ]
        for exponent in (0, 24, 30, 53, 62, 63):
            boundaries += [2**exponent + odd * 2 ** (exponent - precision) for odd in (1, 3)]
    return boundaries + [-boundary for boundary in boundaries]


@cache
def create_edge_values(source):
    """Return boundary values, their neighbors, random bit patterns and typical values of dtype `source`."""
    dtype = get_numpy_dtype(source)
    if source == "bool":
        return np.array([False, True, True, False])
    if source in COMPONENT_DTYPES:
        real = create_edge_values(COMPONENT_DTYPES[source])
        imaginary = np.where(np.arange(len(real)) % 5, np.zeros((), real.dtype), real[::-1])
        return np.stack([real, imaginary], axis=1).view(dtype).ravel()
    typical = np.random.default_rng(1).normal(0, 100, 40)
    if source in FLOAT_FORMATS:
        with np.errstate(all="ignore"):
            boundaries = np.array(
                [*map(float, list_boundary_values()), math.inf, -math.inf, -0.0, *typical]
            ).astype(dtype)
        bits = boundaries.view(f"u{dtype.itemsize}")
        neighbors = np.unique(np.concatenate([bits - 1, bits, bits + 1])).view(dtype)
    else:
        min_value, max_value = reference.get_integer_range(source)
        candidates = {
            int(boundary) + delta for boundary in [*list_boundary_values(), *typical] for delta in (-1, 0, 1)
        }
        neighbors = np.array(sorted(value for value in candidates if min_value <= value <= max_value), dtype)
    return np.random.default_rng(2).permutation(np.concatenate([neighbors, create_random_array(source, 100)]))


def assert_matches_reference(devices, values, target, options, max_invalid_count):
    results = [
        reference.cast_scalar(scalar, target, **options) for scalar in reference.convert_to_scalars(values)
    ]
    is_invalid = np.array([result is INVALID for result in results])
    valid_values = values[~is_invalid]
    expected = reference.encode_scalars([result for result in results if result is not INVALID], target)
    invalid_indexes = np.flatnonzero(is_invalid)
    messages = []
    for device in devices:
        assert_bitwise_equal(cast_array(device, valid_values, target, **options), expected)
        # A block without large or non-finite values takes the fast path.
        is_small = np.array(
            [abs(scalar) < 100 for scalar in reference.convert_to_scalars(valid_values)], bool
        )
        assert_bitwise_equal(
            cast_array(device, valid_values[is_small], target, **options), expected[is_small]
        )
        if len(invalid_indexes):
            with pytest.raises(CastError) as exception_info:
                cast_array(device, values, target, **options)
            assert exception_info.value.index == (invalid_indexes[0],)
            messages.append(str(exception_info.value))
    assert len(set(messages)) <= 1
    # Insert each invalid value alone among valid ones. The smallest magnitudes are closest to a bound.
    magnitudes = np.nan_to_num(
        [abs(scalar) for scalar in reference.convert_to_scalars(values[invalid_indexes])], nan=0.0
    )
    for index, device in itertools.product(
        invalid_indexes[np.argsort(magnitudes)[:max_invalid_count]], devices
    ):
        with pytest.raises(CastError) as exception_info:
            cast_array(
                device,
                np.concatenate([valid_values[:9], values[index : index + 1], valid_values]),
                target,
                **options,
            )
        assert exception_info.value.index == (len(valid_values[:9]),)


@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_and_option_on_numpy_torch_and_cuda(source):
    for target in sorted(set(DTYPES) - {source}):
        for options in iter_option_sets(source, target):
            assert_matches_reference(
                DEVICES.values(), create_edge_values(source), target, options, max_invalid_count=8
            )


@pytest.mark.parametrize(
    "source", [name for name in DTYPES if get_numpy_dtype(name).itemsize <= 2 and name != "bool"]
)
def test_every_8_and_16_bit_pattern_on_numpy_torch_and_cuda(source):
    itemsize = get_numpy_dtype(source).itemsize
    values = np.arange(256**itemsize).astype(f"u{itemsize}").view(get_numpy_dtype(source))
    for target in sorted(set(DTYPES) - {source}):
        option_sets = iter_option_sets(source, target) if itemsize == 1 else [{"overflow": "clamp", "nan": 1}]
        for options in option_sets:
            assert_matches_reference(DEVICES.values(), values, target, options, max_invalid_count=4)


@pytest.mark.parametrize("target", LOW_PRECISION_FLOATS)
@pytest.mark.parametrize("source", ["float32", "float64", "int32", "int64", "uint64"])
def test_values_adjacent_to_ties_are_rounded_once(device, source, target):
    rng, precision = np.random.default_rng(3), FLOAT_FORMATS[target][0]
    ties = (2 * rng.integers(2 ** (precision - 1), 2**precision, 1500) + 1).tolist()
    if source in FLOAT_FORMATS:
        values = np.ldexp(
            ties, rng.integers(FLOAT_FORMATS[target][1] - 2 * precision - 2, 8, len(ties))
        ).astype(source)
    else:
        max_shift = reference.get_integer_range(source)[1].bit_length() - precision
        values = np.array([tie << int(rng.integers(max_shift)) for tie in ties], source)
    bits = values.view(f"u{values.itemsize}")
    values = np.concatenate([bits - 1, bits, bits + 1]).view(source)
    assert_matches_reference([device], np.concatenate([values, -values]), target, {"overflow": "clamp"}, 0)


@pytest.mark.parametrize("background", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("value", [7e4, -7e4])
def test_overflow_is_detected_among_nan_and_infinity(device, background, value):
    values = np.full(1000, background, np.float32)
    values[617] = value
    with pytest.raises(CastError, match="at index 617 is outside the range of float16"):
        cast_array(device, values, "float16")


@pytest.mark.parametrize("target", FLOAT_FORMATS)
def test_nan_has_canonical_bit_pattern(device, target):
    source = "float32" if target == "float64" else "float64"
    values = create_random_array(source, 100_000)
    actual = cast_array(device, values[np.isnan(values)], target).view(f"u{get_numpy_dtype(target).itemsize}")
    expected = {"float8_e4m3fn": 0x7F, "float8_e5m2": 0x7E, "float16": 0x7E00, "bfloat16": 0x7FC0}
    assert set(actual.tolist()) == {(expected | {"float32": 0x7FC00000, "float64": 0x7FF8 << 48})[target]}


def test_multiple_blocks(device):
    values = np.random.default_rng(4).normal(0, 1e4, 5_000_000).astype(np.float32)
    assert_bitwise_equal(cast_array(device, values, "int32"), values.astype(np.int32))
    values[[4_400_000, 4_900_000]] = 3e9
    with pytest.raises(CastError, match=r"3000000000\.0 at index 4400000"):
        cast_array(device, values, "int32")


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", LOW_PRECISION_FLOATS)
def test_every_float32_pattern(target):
    """Every float32 between the two ties adjacent to a value of `target` rounds to that value."""
    unsigned = np.dtype(f"u{get_numpy_dtype(target).itemsize}")
    sign, patterns = (
        1 << (8 * unsigned.itemsize - 1),
        np.arange(1 << (8 * unsigned.itemsize - 1), dtype=unsigned),
    )
    finite = np.array(
        [
            scalar
            for scalar in reference.convert_to_scalars(patterns.view(get_numpy_dtype(target)))
            if scalar < math.inf
        ]
    )
    ties = ((finite[:-1] + finite[1:]) / 2).astype(np.float32)
    assert (ties == (finite[:-1] + finite[1:]) / 2).all()
    # The first bit pattern that rounds to each successive value, with ties to even.
    first_patterns = ties.view(np.uint32) + (np.arange(len(ties)) % 2 == 0)
    nan, infinity = reference.encode_scalars(
        [math.nan, reference.cast_scalar(math.inf, target, overflow="clamp")], target
    ).view(unsigned)
    for start in range(0, 1 << 31, 1 << 23):
        bits = np.arange(start, start + (1 << 23), dtype=np.uint32)
        expected = first_patterns.searchsorted(bits, "right").astype(unsigned)
        expected[bits == 0x7F800000] = infinity
        for sign_bit, signed in ((0, expected), (1 << 31, expected | sign)):
            signed = np.where(bits > 0x7F800000, nan, signed)
            for device in DEVICES.values():
                actual = cast_array(device, (bits | sign_bit).view(np.float32), target, overflow="clamp")
                assert np.array_equal(actual.view(unsigned), signed)


@pytest.mark.parametrize("source", [*FLOAT_FORMATS, *COMPONENT_DTYPES])
def test_underflow_counts_on_numpy_torch_and_cuda(source):
    options = {"overflow": "clamp", "nan": 0}
    for target in sorted({*FLOAT_FORMATS, *COMPONENT_DTYPES, "int8", "uint8"} - {source}):
        values = create_edge_values(source)
        if source in COMPONENT_DTYPES and target not in COMPONENT_DTYPES:
            values = values[values.imag == 0]
        components = reference.convert_to_scalars(values.view(COMPONENT_DTYPES.get(source, values.dtype)))
        nonzero = [x for x in components if x == x and x != 0]
        real_target = COMPONENT_DTYPES.get(target, target)
        underflow_count = sum(
            abs(x) < 1 and not reference.cast_scalar(x, real_target, **options) for x in nonzero
        )
        for device in DEVICES.values():
            array = CastArray(
                InMemoryArray(BY_NAME[source], values), BY_NAME[target], Rules(**options), device, "x"
            )
            array.read_all()
            assert array.counters[2] == underflow_count
            assert not underflow_count or array.counters == [len(values), len(nonzero), underflow_count]
