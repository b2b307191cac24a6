from harness.errors import shortlist, suggest


def test_a_long_list_ends_with_a_count_and_a_short_one_is_whole():
    names = [f"variant-{number:04}" for number in range(5000)]
    message = suggest("?", names)
    assert message.startswith("Choose from: variant-0000, variant-0001, ")
    assert message.endswith("variant-0016 and 4,983 more.")
    assert shortlist(names[:2]) == "variant-0000, variant-0001"
