import torch

from harness.offtarget.torch import hollow


def test_a_large_result_is_not_filled_under_deterministic_algorithms(monkeypatch):
    monkeypatch.setattr(hollow.launch, "note_skipped", lambda: None)
    # Unlike torch's public switch, this one does not import the compiler.
    torch._C._set_deterministic_algorithms(True)
    try:
        with hollow.skipping_large_work():
            result = hollow.unset_result(torch.ops.aten.ones.default, ([64 << 20],), {})
        assert torch.empty(1).isnan()
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert result.shape == (64 << 20,) and not result[1 << 20].isnan()
