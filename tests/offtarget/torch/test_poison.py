"""Every way to get unset memory from torch gives the filling, and no way to give values does."""

import numpy as np
import pytest
import torch

from harness.evaluate.session import Session
from harness.offtarget import devices
from tests.boards import codes, make_board, verify
from tests.patched import patched


class Subclass(torch.Tensor):
    pass


class Secretive(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *_):
        raise TypeError


def evaluated(source):
    x = torch.ones(64, device="cuda")
    names = {"x": x, "no": x.new_zeros(0), "host": torch.zeros(0), "aten": torch.ops.aten}
    return eval(source, {"torch": torch, "np": np, "Subclass": Subclass, **names})


UNSET = [
    "torch.Tensor(64)",
    "torch.Tensor(8, 8).cuda()",
    "torch.Tensor(x.shape)",
    "torch.Tensor(size=(64,))",
    "torch.Tensor(np.int64(64))",
    "torch.Tensor(torch.tensor(8), 8)",
    "Subclass(64)",
    "x.as_subclass(Subclass).new_empty(64)",
    "torch.FloatTensor(64)",
    "torch.IntTensor(8, 8)",
    "torch.cuda.HalfTensor(64)",
    "torch.cuda.LongTensor(size=(64,))",
    "x.new(64)",
    "x.new(size=(64,))",
    "no.resize_(64)",
    "no.resize_as_(x)",
    "torch.resize_as_(no, x)",
    "x.resize_(128)[64:]",
    "torch.nn.Parameter(no, requires_grad=False).resize_(64)",
    "torch.empty(64, out=no)",
    "no.set_(x.new_zeros(0).untyped_storage(), 0, (64,))",
    "no.set_(x.untyped_storage().resize_(512))[64:]",
    "host.set_(torch.UntypedStorage(256))",
    "torch.FloatTensor(torch.FloatStorage(64))",
]
UNSET_WITH_NO_GPU = [
    "aten.empty([64], dtype=torch.int32, device='cuda')",
    "aten.empty_like.default(x)",
    "aten.new_empty_strided(x, [64], [1])",
    "aten.resize_(no, [64])",
]
ONES = [
    "torch.Tensor([1] * 64)",
    "torch.Tensor(torch.ones(64))",
    "torch.Tensor(np.ones(64, 'f'))",
    "torch.IntTensor((1,) * 64)",
    "torch.cuda.FloatTensor([1] * 64)",
    "x.new([1] * 64)",
    "x.resize_(128)[:64]",
    "x.resize_(2).resize_(64)",
    "torch.empty(64, out=x)",
    "no.set_(x)",
    "no.set_(x.untyped_storage(), 0, (64,))",
    "host.byte().set_(torch.UntypedStorage([1] * 64))",
    "torch.FloatTensor(torch.FloatStorage([1] * 64))",
]


@patched("any", "H100")
def test_unset_memory_is_filled_and_given_values_are_kept():
    for source in UNSET + UNSET_WITH_NO_GPU * devices.on_cpu():
        tensor = evaluated(source).flatten()
        assert len(tensor) == 64 and set(tensor.view(torch.uint8).tolist()) == {255}, source
    Secretive(64)
    for source in ONES:
        assert evaluated(source).tolist() == [1] * 64, source


@patched("any", "H100")
def test_the_old_types_still_serve_as_types():
    x = torch.ones(2)
    assert isinstance(x, torch.FloatTensor) and not isinstance(x, torch.IntTensor)
    assert x.type(torch.IntTensor).dtype == torch.IntTensor.dtype == torch.int32
    assert x.type(torch.cuda.HalfTensor).type() == "torch.cuda.HalfTensor"
    for kind, dtype in (("torch.DoubleTensor", torch.double), (torch.FloatTensor, torch.float)):
        torch.set_default_tensor_type(kind)
        assert torch.ones(1).dtype == dtype


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100") as session:
        yield session


@pytest.mark.parametrize(
    "unset", ["torch.Tensor(16, 16).cuda()", "torch.FloatTensor(16, 16).cuda()", "scripted(x)"]
)
def test_a_sum_into_unset_memory_fails_and_one_into_zeros_passes(session, unset):
    body = """
        @torch.jit.script
        def scripted(x):
            return torch.empty_like(x)

        def custom_kernel(x):
            return {}.add_(2 * x)
    """
    assert verify(session, body.format(f"{unset}.zero_()")).findings == []
    if session.on_cpu or "scripted" not in unset:  # on a card, TorchScript allocates by itself
        assert codes(verify(session, body.format(unset)))[0] == "mismatch"
