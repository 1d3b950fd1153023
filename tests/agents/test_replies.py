import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agents.replies import reply_text
from orchestrator.model.errors import UnusableWork
from orchestrator.model.task import TaskSpec

CODE = "def double(x):\n    return x + x\n"
LONG = "# " + "long " * 20 + "\n"
CITY = '{"city": "Oslo"}\n'


def work(reply, **keys):
    return reply_text(TaskSpec(id="t", prompt="p", **keys), reply)


@pytest.mark.parametrize(
    "other",
    [
        f"```console\n{LONG}```",
        f"```\n$ python calc.py\n{LONG}```",
        f"```python\nfrom calc import double\n{LONG}```",
        f"```python\n>>> double(2)\n{LONG}```",
        f"And in `test_double.py`:\n```python\n{LONG}```",
        f"```\n{LONG}```",
        f"```python\nprint(double(2))\n{LONG}```",
        f"```python\ndef test_double():\n    assert double(2) == 4\n{LONG}```",
    ],
)
def test_the_block_that_is_the_output_wins_over_a_longer_one(other):
    block = f"Here:\n```python\n{CODE}```"
    assert work(f"{block}\n\n{other}\n", output="calc.py") == CODE
    assert work(f"{other}\n\n{block}\n", output="calc.py") == CODE


PADDING = st.integers(0, 9).map(lambda lines: "    pass\n" * lines)
LABELS = st.sampled_from(["\n```python\n", "\n```\n", "In `calc.py`:\n```py\n", "Better:\n~~~python\n"])


def blocks(*labelled):
    return "".join(f"{label}{text}{label.splitlines()[1][:3]}\n" for label, text in labelled)


@given(LABELS, PADDING, LABELS, PADDING, st.sampled_from(["", "def helper(): ...\n"]))
def test_the_later_of_two_versions_is_the_work_whatever_their_lengths(first, old, second, new, more):
    old, new = f"def double(x):\n{old}    return x\n", f"{more}def double(x):\n{new}    return 2 * x\n"
    assert work(blocks((first, old), (second, new)), output="calc.py") == new


OTHERS = ["def half(x):\n", "def half(x): ...\ndef double(x):\n", "RATE = 2\ndef double(x):\n"]


@given(LABELS, PADDING, PADDING, st.sampled_from(OTHERS))
def test_two_blocks_that_define_different_things_are_not_chosen_between(label, one, other, first):
    with pytest.raises(UnusableWork, match="one block"):
        work(blocks((label, first + one), (label, f"def double(x):\n{other}")), output="calc.py")


@given(
    st.permutations(["import sys\nprint(sum(map(int, sys.argv[1:])))  # no double\n", CODE]),
    st.sampled_from([("python", "python"), ("py", "python"), ("", "")]),
    st.integers(0, 3),
)
def test_a_script_does_not_lose_to_a_function_that_it_never_calls(texts, languages, length):
    (first, second), (one, other) = texts, (f"\n```{each}\n" for each in languages)
    with pytest.raises(UnusableWork, match="one block"):
        work(blocks((one, first + LONG * length), (other, second)), output="calc.py")


@pytest.mark.parametrize(
    ("output", "reply"),
    [
        ("q.sql", "Now `q.sql` has:\n```sql\nSELECT a, b FROM t\n```\nBetter:\n```sql\nSELECT a FROM t\n```"),
        ("a.json", '```json\n{"city": "Oslo"}\n```\n```json\n{"town": "Oslo"}\n```'),
    ],
)
def test_the_worker_is_asked_for_one_block_of_any_language(output, reply):
    with pytest.raises(UnusableWork, match="one block"):
        work(reply, output=output)


@pytest.mark.parametrize(
    ("output", "reply", "kept"),
    [
        ("a.json", f'```json\n{{"city": "a long draft"}}\n```\n```json\n{CITY}```', CITY),
        ("a.yaml", "```yaml\nport: 8080\n```\nNo:\n```yaml\nport: 80\n```", "port: 80\n"),
        ("go.sh", "```sh\nls\n```\nThen:\n```sh\nchmod +x go.sh\n./go.sh\n```", "ls\n"),
        ("go.sh", "```sh\napt install jq\n```\n```sh\n#!/bin/sh\njq .\n```", "#!/bin/sh\njq .\n"),
        (None, "```python\nprint(42)\n```\nIt prints:\n```\n42\n```", "print(42)\n"),
        ("calc.py", f"```\n{CODE}```\nIt prints:\n```\nsum = [\n```", CODE),
        ("calc.py", f"```py\n{CODE}```\nSo:\n```python\n# double(1) is 2\n```", CODE),
        ("calc.py", f"1. Code:\n   ```py\n{CODE}   ```\n", CODE),
    ],
)
def test_a_correction_is_taken_and_a_use_is_not(output, reply, kept):
    assert work(reply, output=output, type="code") == kept


@pytest.mark.parametrize(("first", "margin"), [("1. Code:\n   ", "   "), ("- ", "  "), ("> ", "> ")])
def test_a_block_in_a_list_or_a_quote_loses_its_margin(first, margin):
    body = "".join(margin + line for line in CODE.splitlines(keepends=True))
    assert work(f"{first}```py\n{body}{margin}```\n", output="calc.py") == CODE


@pytest.mark.parametrize(
    "reply",
    [
        f"Here:\n```python\n{CODE}",
        f"```python\n{CODE.rstrip()}```",
        f"Here it is: ```python\n{CODE}```\n",
        f"The plan:\n- add;\n- return.\n```python\n{CODE}```",
        f"<analysis>Easy.</analysis>\n<answer>\n```python\n{CODE}```\n</answer>",
    ],
)
def test_a_block_is_found_in_an_untidy_reply(reply):
    assert work(reply, output="calc.py") == CODE


@pytest.mark.parametrize(("first", "margin"), [("", ""), ("- ", "  "), ("> ", "> ")])
def test_a_nested_fence_is_kept_and_hides_no_later_block(first, margin):
    code = 'def f():\n    return """\n```sh\nls\n```\n"""\n'
    reply = f"{first}```py\n" + "".join(margin + line for line in f"{code}```\n".splitlines(keepends=True))
    assert work(reply, output="f.py") == code
    assert work(f"{reply}\nBetter:\n```py\ndef f(): ...\n```", output="f.py") == "def f(): ...\n"


def test_code_with_a_fence_in_its_docstring_stays_whole():
    code = 'async def f():\n    """Use:\n\n    ```\n    f()\n    ```\n    """\n'
    assert work(code, output="f.py") == code
    assert work(f"```python\n{code}```", output="f.py") == code


@pytest.mark.parametrize(
    "reply",
    [
        f"Here is the result:\n\n{CITY}",
        f"As [1] says, it is {CITY.strip()}. Ask for more!",
        f'```json\n{{"example": "of what was asked for"}}\n```\nMine:\n```json\n{CITY}```',
        f"```sh\ncurl the-longest-block-of-all\n```\n{CITY}",
        f'```json\n{{"city": "the name of the city"}}\n```\nSo:\n```json\n{CITY}```',
        f"[Note] It is short.\n{CITY}\nSources:\n[1] An atlas",
        f"Which city? Oslo.\n</think>\n\n{CITY}",
    ],
)
def test_json_is_found_in_prose(reply):
    assert work(reply, json_schema={"required": ["city"]}) == CITY


@pytest.mark.parametrize("reply", [f'{{"all": [{CITY}, {{"city":', f'Either {CITY} or {{"city": "Bergen"}}'])
def test_nothing_is_picked_from_broken_json_or_from_two_answers(reply):
    assert work(reply, output="city.json") == reply


@pytest.mark.parametrize(
    "opening",
    [
        "<think>Hm.</think>",
        "<think>One.</think>\n<think>Two.</think>\n",
        "[THINK]Hm.[/THINK]",
        "Hm\n</think>\n\n",
        "Be short.</think>",
        "想一想\uff01</think>",
        "So f(x)</think>\n",
    ],
)
def test_reasoning_is_no_part_of_the_work(opening):
    assert work(f"{opening}Done.") == "Done."


@pytest.mark.parametrize(
    "reply", ["A stray `</think>` is gone.", "It ends in </think> now.", "See:\n```\n</think>\n```\n"]
)
def test_an_answer_that_mentions_the_tag_stays_whole(reply):
    assert work(reply) == reply
