import pytest

from orchestrator.gate.shell import mentions
from orchestrator.model.task import TaskSpec


@pytest.mark.parametrize(
    ("prompt", "named"),
    [
        ("Write test_calc.py.", True),
        ("テストをtest_calc.pyに書いてください。", True),
        ("테스트를 test_calc.py에 작성하세요", True),
        ("Write my_test_calc.py.", False),
    ],
)
def test_a_file_is_named_in_any_script(prompt, named):
    assert mentions(TaskSpec(id="t", prompt=prompt), "tests/test_calc.py") is named
