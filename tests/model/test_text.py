import re

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.text import excerpt, fenced, shares

OUTPUT = st.lists(
    st.sampled_from(["ok\n" * 40, "FAILED x\n", "E  boom\n", "y" * 300, "Error"]), max_size=60
).map("".join)


def test_the_head_the_failure_and_the_tail_are_kept():
    noise = "fine\n" * 10_000
    short = excerpt(f"first\n{noise}FAILED test_slug\n  expected a-b\n{noise}last", 1000)
    assert short.startswith("first") and short.endswith("last")
    assert "\nFAILED test_slug\n  expected a-b" in short


@given(OUTPUT, st.integers(0, 4000))
def test_an_excerpt_fits_and_accounts_for_every_character(text, limit):
    short = excerpt(text, limit)
    assert len(short) <= limit
    if len(text) <= limit:
        assert short == text
    elif limit >= 100:
        pieces, at = re.split(r"\n\[\.\.\. ([\d,]+) characters cut \.\.\.\]\n", short), 0
        for kept, cut in zip(pieces[::2], [*pieces[1::2], "0"], strict=True):
            assert text.startswith(kept, at)
            at += len(kept) + int(cut.replace(",", ""))
        assert at == len(text)


def test_short_texts_stay_whole_and_long_ones_share_the_rest():
    kept = shares(["a" * 5000, "short", "b" * 5000], 1005)
    assert kept[1] == "short" and 900 < sum(map(len, kept)) <= 1005


def test_a_text_cannot_close_its_own_fence():
    closing = fenced("work", "text")[2]
    opening, text, closes = fenced("a\nlabel", f"text\n{closing}")
    assert text == f"text\n{closing}" and closes not in text and "\n" not in opening
