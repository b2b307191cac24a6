import pytest
import torch

from harness.problems.checks.comparison import compare


def changed(tensor, *place):
    tensor = tensor.clone()
    tensor[place] = 0
    return tensor


@pytest.mark.parametrize(
    ("expected", "place", "words"),
    [
        (torch.tensor(3.0), (), "it gave 0 for 3."),
        (torch.arange(9), (4,), "element 4"),
        (torch.ones(2, 3, dtype=torch.bool), (1,), "row 1 and every column"),
        (torch.ones(4).to(torch.float8_e4m3fn), (2,), "element 2"),
        (torch.ones(2, 3, 4).double(), (1, 2), "axis-0 position 1 and axis-1 position 2;"),
    ],
)
def test_any_rank_and_dtype_is_compared_and_located(expected, place, words):
    assert compare(expected.clone(), expected, 0, 0).findings == []
    [finding] = compare(changed(expected, *place), expected, 0, 0).findings
    assert words in finding.message


def test_large_integers_keep_their_last_bits():
    assert compare(torch.tensor([2**30 + 1]), torch.tensor([2**30]), 0, 0).mismatched == 1


def test_nested_outputs_are_counted_together_and_named():
    q, r = torch.ones(2, 2), torch.ones(3)
    judgement = compare((q, {"r": changed(r, 0)}), (q, {"r": r}), 0.1, 0.1)
    assert (judgement.mismatched, judgement.total, judgement.max_error) == (1, 7, 1)
    assert judgement.findings[0].message.startswith("in output[1]['r'], 1 of 3")
    [finding] = compare((q,), (q, r), 0, 0).findings
    assert finding.code == "wrong-form" and "float32[3]" in finding.message
