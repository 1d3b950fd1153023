"""The forms that users construct in Python."""

import pytest

from orchestrator import OrchestratorError
from orchestrator.loading.forms import Check, Task, Workflow


@pytest.mark.parametrize(
    ("form", "keys", "message"),
    [
        (Task, {"promt": "x"}, "Task: promt: unknown key. Did you mean 'prompt'?"),
        (Task, {"prompt": "x", "checks": [{"cmd": "y"}]}, "Task: checks[0].cmd: unknown key"),
        (Check, {"run": "x", "timeout": 0}, "Check: timeout: must be more than 0"),
        (Workflow, {"ladder": [{"worker": "opus", "attempts": 0}]}, "ladder[0].attempts: must be at least 1"),
    ],
)
def test_a_faulty_python_object_raises_as_a_faulty_file_does(form, keys, message):
    with pytest.raises(OrchestratorError) as caught:
        form(**keys)
    assert message in str(caught.value)
