"""A small repository with scripted tasks, for the tests of landing."""

from pathlib import Path

from support.repos import fingerprint, git, make_repo, sh

from orchestrator import Orchestrator, Task

BRANCH = "landed"


class Shop:
    """A repository, and a worker that runs a task's next script each time that it is called for it."""

    account = "Done."

    def __init__(self, files=()):
        self.repo = make_repo(Path("repo").resolve(), {"limit": "1\n", "delay": "1\n", **dict(files)})
        self.scripts, self.tasks, self.prompts, self.progress = {}, {}, {}, []
        self.o = Orchestrator(on_progress=self.progress.append)

        def worker(request):
            said = self.prompts.setdefault(request.task_id, [])
            said.append(request.prompt)
            scripts = self.scripts[request.task_id]
            sh(request.workspace, scripts[min(len(said), len(scripts)) - 1])
            return self.account

        self.workflow = {"judge": "none", "sandbox": "off", "ladder": [{"worker": worker, "attempts": 2}]}

    def add(self, name, *scripts, check="true", **keys):
        self.scripts[name] = scripts
        keys = {"prompt": f"Do {name}. Be careful.", "repo": str(self.repo), "checks": [check], **keys}
        self.tasks[name] = Task(id=name, **keys)
        return self

    def run(self, **options):
        assert self.o.run(list(self.tasks.values()), workflow=self.workflow, **options).accepted
        return self

    def land(self, *tasks, **options):
        """Why each task that did not land was left out."""
        self.landing = self.o.land(*tasks, branch=BRANCH, **options)
        return {task.id: task.reason for task in self.landing.tasks if not task.commit}

    def by_hand(self, script, *options):
        """Commit on the branch, as its user."""
        sh(self.repo, f"git switch -q {BRANCH}; {script}; git add -A")
        git(self.repo, "commit", "-q", *(options or ("-m", "By hand")))
        git(self.repo, "switch", "-q", "main")

    def subjects(self):
        return git(self.repo, "log", "--reverse", "--format=%s", f"main..{BRANCH}").splitlines()

    def show(self, name):
        return git(self.repo, "show", f"{BRANCH}:{name}")

    def calls(self):
        return {name: len(said) for name, said in self.prompts.items()}

    def checkout(self):
        """All of the repository but what a new branch must add to it."""
        added = (".git/objects/", f"heads/{BRANCH}")
        return {
            path: at for path, at in fingerprint(self.repo).items() if not any(a in str(path) for a in added)
        }
