"""How many tests an attempt runs, in suites, when it adds a function and one test to one of 20 files.

    python benchmarks/suites.py [RUNNER...]

The tests count themselves, and a suite is all the tests that the work leaves. The baseline is apart, since
all attempts on one start share it. The runners are those that tests/toolchains/install.sh installs.
"""

import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.projects import TOOLS
from support.suites import LAYOUTS, attempts

FILES = 20


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{TOOLS / 'bin'}:{os.environ['PATH']}"
    for who in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{who}_NAME": "bench", f"GIT_{who}_EMAIL": "bench@example.invalid"}
    print(f"{'runner':10}{'baseline':>10}{'attempt':>10}")
    for name in sys.argv[1:] or LAYOUTS:
        with TemporaryDirectory() as folder, chdir(folder):
            os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
            layout = LAYOUTS[name]
            at_the_start, [(grade, ran)] = attempts(layout.task(FILES), layout.usual_work(FILES // 2))
        if not (grade.passed and grade.proved):
            sys.exit(f"{name}: the work was not accepted as proved.\n{grade.critique}")
        suite = at_the_start + 1
        print(f"{name:10}{at_the_start / suite:10.2f}{ran / suite:10.2f}", flush=True)


if __name__ == "__main__":
    main()
