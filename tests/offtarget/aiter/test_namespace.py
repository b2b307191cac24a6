"""The stand-in has aiter's names, no more and no fewer, and only using one can be unchecked."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest
import torch

from harness.aiter_facts import names
from harness.offtarget.aiter.hook import STAND_IN
from tests.patched import findings, patched


@patched()
def test_every_module_and_name_can_be_imported():
    listed = json.loads(Path(names.__file__).with_suffix(".json").read_bytes())
    assert len(listed) > 400
    for path in listed:
        name = f"aiter{path}".removesuffix(".")
        module, entry = import_module(name), names.find(name)
        for attribute in (*entry.defined, *entry.imported, *entry.starred):
            assert hasattr(module, attribute), (name, attribute)


def test_every_file_of_the_stand_in_is_one_of_aiters_modules():
    paths = (file.relative_to(STAND_IN).with_suffix("") for file in STAND_IN.rglob("*.py"))
    modules = {".".join(("aiter", *path.parts)).removesuffix(".__init__") for path in paths}
    assert {name for name in modules if not names.find(name)} == {"aiter._moe_stages"}


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("import aiter.mla; aiter.mla.mla_decode_fwd()", "aiter.mla.mla_decode_fwd"),
        ("from aiter import rms_norm; rms_norm()", "rmsnorm.rms_norm"),
        ("from aiter.ops.triton.rope import rope; rope.rope_fwd[(1,)]", "rope.rope_fwd"),
        ("from aiter.fused_moe import quant_remap; 1 in quant_remap", "quant_remap"),
        ("from aiter.jit.core import AITER_CSRC_DIR; f'{AITER_CSRC_DIR}/a'", "AITER_CSRC_DIR"),
        ("import aiter; aiter.compute_gemm_SplitK.cache_clear", "compute_gemm_SplitK"),
        ("import aiter; aiter.ops.quant.smoothquant_fwd = None", "quant.smoothquant_fwd"),
        ("import aiter; aiter.get_hip_quant(aiter.QuantType.per_Token)(0)", "per_Token"),
        ("import aiter; torch.ops.aiter.deepgemm_ck()", "torch.ops.aiter.deepgemm_ck"),
        ("import aiter.jit.module_quant", "aiter.jit.module_quant"),
    ],
)
@patched()
def test_a_use_of_an_uncovered_name_is_reported_even_if_the_error_is_caught(statement, name):
    exec(f"try:\n    {statement}\nexcept Exception:\n    pass")
    assert name in findings()["aiter-uncovered"]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("import aiter.ops.gemm_a4w4", ModuleNotFoundError),
        ("from aiter.ops.triton.comms import all_gather", ModuleNotFoundError),
        ("from aiter import moe_align_block_sizes", ImportError),
        ("from aiter.fused_moe import moe_tables", ImportError),  # only the stand-in's file has it
        ("import aiter; aiter.ops.shuffle.mxfp4", AttributeError),
        ("import aiter; torch.ops.aiter.gemm_a9w9", AttributeError),
    ],
)
@patched()
def test_a_name_that_aiter_lacks_raises_with_no_finding(statement, error):
    with pytest.raises(error):
        exec(statement)


@patched()
def test_a_covered_name_is_the_same_by_each_of_aiters_routes():
    import aiter
    from aiter.jit.utils.chip_info import get_cu_num
    from aiter.ops.triton.gemm.basic import gemm_afp4wfp4
    from aiter.ops.triton.gemm_afp4wfp4 import get_splitk

    assert (aiter.get_cu_num, aiter.Tensor) == (get_cu_num, torch.Tensor)
    assert get_splitk is gemm_afp4wfp4.get_splitk
    assert gemm_afp4wfp4.arch_info.get_arch() == "gfx950"


@patched()
def test_looking_around_and_setting_a_new_name_are_not_reported():
    import aiter
    from aiter.ops import shuffle

    inspect.getmembers(shuffle)
    inspect.unwrap(aiter)
    inspect.stack()
    inspect.signature(aiter.deepgemm)
    shuffle.my_flag = True
    assert "fmoe_g1u1" in dir(aiter) and "mxfp4" not in dir(shuffle)
    starred = {}
    exec("from aiter import *", starred)
    assert {"gemm_a4w4", "gemm_a8w8", "dtypes"} <= starred.keys()
    assert not findings()
