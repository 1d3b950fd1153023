import pytest

from orchestrator.agents.replies import reply_text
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
