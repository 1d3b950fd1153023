"""Resolves a workflow, with its `extends` chain and its phases, into the record that a run stores."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.agents.roster import BACKENDS
from orchestrator.bundled import CONFIGS, WORKFLOWS
from orchestrator.loading.agents import UNRESOLVED, Aliases, resolve_agent
from orchestrator.loading.checks import resolve_checks
from orchestrator.loading.documents import read_document
from orchestrator.loading.fields import NONE, Form, fill
from orchestrator.loading.foreign import is_opencode, translate
from orchestrator.loading.forms import Phase, Stage, Workflow, WorkflowChoice, resolve_services
from orchestrator.loading.parts import Agent
from orchestrator.loading.problems import Place, quote, suggest
from orchestrator.loading.reader import Reader, built_ins, bundled, locate
from orchestrator.loading.rubrics import resolve_probes, resolve_rubrics, with_threshold
from orchestrator.loading.rules import RulesLayer, resolve_rules
from orchestrator.loading.sources import shown
from orchestrator.model.agent import AgentSpec
from orchestrator.model.errors import OrchestratorError
from orchestrator.model.task import ArtifactType, CheckSpec
from orchestrator.model.workflow import (
    BudgetSpec,
    Notifier,
    RubricSpec,
    RungSpec,
    TesterSpec,
    ToolPolicy,
    WorkflowSpec,
)
from orchestrator.system import recipients
from orchestrator.system.files import git_root

STANDARD = "standard"
PROJECT_FILES = ("orchestrator.yaml", "orchestrator.yml")

Layer = tuple[Stage, Place]
_AS_WRITTEN = {"min_score", "min_confidence", "sandbox", "subagents", "setup", "link", "require_proof"}


@dataclass(frozen=True)
class Route:
    """A resolved workflow, with the parts of it that go into tasks."""

    spec: WorkflowSpec
    checks: tuple[CheckSpec, ...]
    phases: tuple[tuple[Phase, "Route"], ...] = ()


def load_workflow(
    choice: WorkflowChoice, *, root: Path, functions: dict[str, Callable[..., Any]] | None = None
) -> WorkflowSpec:
    """The workflow `choice`, else the project's, else `standard`. Its checks and phases come with `load`."""
    return _without_task(Reader(root, functions), choice)


def load_policy(file: Path) -> tuple[ToolPolicy, list[Path]]:
    """The tool policy of the workflow in `file`, and every file that it can have come from."""
    reader = Reader(file.parent)
    policy = _without_task(reader, file).rules.tools or ToolPolicy()
    return policy, [*reader.workflow_files, *WORKFLOWS.glob("*.yaml"), *CONFIGS.rglob("*.yaml")]


def _without_task(reader: Reader, choice: WorkflowChoice) -> WorkflowSpec:
    route = WorkflowLoader(reader, choice, {}).route(None, None, "custom", in_repo=False)
    reader.problems.raise_any()
    return route.spec


def project_file(root: Path, here: Path | None = None) -> Path | None:
    """The project's `orchestrator.yaml`: at `root`, else where it would be with the usual store."""
    here = here or Path.cwd()
    folders = (root, git_root(here) or here)
    return next(filter(os.path.isfile, (folder / name for folder in folders for name in PROJECT_FILES)), None)


class WorkflowLoader:
    """Resolves each distinct workflow of a load once."""

    def __init__(self, reader: Reader, choice: WorkflowChoice, overrides: Mapping[str, Any]) -> None:
        self._reader = reader
        self._chosen = None if choice is None else Place("workflow", reader.here, choice)
        project = project_file(reader.home, reader.here)
        self._project = project and Place("workflow", reader.here, project)
        self._default = Place("workflow", reader.here, STANDARD)
        options = Place("options", reader.here, overrides)
        self._overrides: list[Layer] = [(self._form(options), options)] if overrides else []
        self._routes: dict[Any, Route] = {}
        self._specs: dict[bytes, WorkflowSpec] = {}

    def route(
        self, written: Place | None, own: RulesLayer | None, kind: ArtifactType, in_repo: bool
    ) -> Route:
        """Resolve the workflow for a task of that type, which names `written` and has its `own` rules."""
        place = self._chosen or written or self._project or self._default
        key = (place.folder, _frozen(place.value), own and (own[1].folder, _frozen(own[0])), kind, in_repo)
        if key not in self._routes:
            self._routes[key] = self._build(*self._chain(place), own, kind, in_repo)
        return self._routes[key]

    def _form(self, place: Place) -> Workflow:
        return fill(Workflow, place, self._reader.problems) or Workflow()

    def _open(self, place: Place) -> tuple[Path | None, Place]:
        """The file that `place` names, and its keys; or `place` itself, where it holds the keys."""
        if not isinstance(place.value, str | os.PathLike):
            return None, place
        written, names = os.fspath(place.value), built_ins(WORKFLOWS)
        if path := names.get(written.lower()):
            return path, bundled(path)
        path = locate(written, place.folder)
        if not path.suffix and not os.path.isfile(path):
            raise OrchestratorError(f"unknown workflow {quote(written)}. {suggest(written, names)}")
        self._reader.workflow_files.append(path)
        document = read_document(path, self._reader.problems)
        if document.value == {}:
            self._reader.problems.warn(f"{shown(path)} is empty, so it is the same as `{STANDARD}`.")
        if is_opencode(path, document):
            document = translate(document, self._reader.problems)
        return path.resolve(), document

    def _chain(self, place: Place) -> tuple[str, list[Layer]]:
        """The workflow's name, and its layers from `standard` on."""
        chain: list[Layer] = []
        names: list[str] = []
        seen: list[Path] = []
        while built_ins(WORKFLOWS)[STANDARD] not in seen:
            parent = place.holding(STANDARD)
            with self._reader.problems.catching(place):
                path, keys = self._open(place)
                if path in seen:
                    circle = " -> ".join(map(shown, [*seen, path]))
                    raise OrchestratorError(f"{circle} is a cycle. Remove one `extends`")
                form = self._form(keys)
                if path:
                    seen.append(path)
                names.append(form.name or (path.stem if path else "custom"))
                chain.insert(0, (form, keys))
                if form.extends is not None:
                    parent = keys.at("extends").given(form.extends)
            place = parent
        return names[0], chain

    @cached_property
    def _project_chain(self) -> list[Layer]:
        return self._chain(self._project)[1] if self._project else []

    def _displaced(self, chain: list[Layer]) -> list[Layer]:
        """The layers of the project's workflow, unless `chain` is that workflow or extends it."""
        own = self._project_chain
        is_extended = own and any(_file(place) == _file(own[-1][1]) for _, place in chain)
        return [] if is_extended else own

    def _checks(
        self, key: str, layers: list[Layer], project: list[Layer], earlier: tuple[CheckSpec, ...]
    ) -> tuple[CheckSpec, ...]:
        """`earlier`, the workflow's checks, and those of the `project` that it does not repeat or clear."""
        own, place = _last(layers, key)
        checks = resolve_checks(own or (), place, self._reader, earlier)
        if not project or (own is not None and not own):
            return checks
        usual, place = _last(project, key, ())
        runs, names = {check.run for check in checks}, {check.name for check in checks}
        missing = [check for check in usual if check.run not in runs and check.name not in names]
        return resolve_checks(missing, place, self._reader, checks)

    @cached_property
    def _shared_aliases(self) -> list[Layer]:
        """The bundled aliases and the project's, which hold whichever workflow is chosen."""
        models = bundled(CONFIGS / "models.yaml")
        return [(self._form(models), models), *self._project_chain]

    def _build(
        self, name: str, chain: list[Layer], own: RulesLayer | None, kind: ArtifactType, in_repo: bool
    ) -> Route:
        project = self._displaced(chain) if in_repo else []
        chain = [*_installing(project), *chain]
        layers = [*chain, *self._overrides]
        aliases = {
            alias: (agent, place.at("models", alias))
            for form, place in [*self._shared_aliases, *layers]
            if isinstance(form, Workflow)
            for alias, agent in form.models.items()
        }
        checks = self._checks("checks", layers, project, ())
        repo_checks = self._checks("repo_checks", layers, project, checks)
        checks = repo_checks if in_repo else checks
        phases, place = _last(layers, "phases", ())
        _check_phases(phases, place, self._reader)
        routes = []
        for index, phase in enumerate(phases):
            with_phase = [*chain, (phase, place.at(index)), *self._overrides]
            spec = self._spec(name, with_phase, own, aliases, "document" if phase.read_only else kind)
            spec, shared = (_for_read_only(spec), ()) if phase.read_only else (spec, checks)
            phase_checks = resolve_checks(phase.checks, place.at(index, "checks"), self._reader, shared)
            routes.append((phase, Route(self._shared(spec), phase_checks)))
        return Route(self._shared(self._spec(name, layers, own, aliases, kind)), checks, tuple(routes))

    def _shared(self, spec: WorkflowSpec) -> WorkflowSpec:
        """The one object that stands for all workflows equal to `spec`."""
        return self._specs.setdefault(spec.encoded, spec)

    def _spec(
        self, name: str, layers: list[Layer], own: RulesLayer | None, aliases: Aliases, kind: ArtifactType
    ) -> WorkflowSpec:
        reader = self._reader
        rubric = _rubric(layers, kind, reader)
        probes, probes_place = _last(layers, "probes")
        budget = {key: value for form, _ in layers for key, value in form.budget.given().items()}
        return WorkflowSpec(
            name=name,
            ladder=_ladder(layers, aliases, reader),
            judge=_judge(layers, aliases, reader),
            rubric=rubric,
            probes=resolve_probes(rubric.probes if probes is None else probes, probes_place, reader),
            rules=resolve_rules([(form.rules, place.at("rules")) for form, place in layers], own, reader),
            budget=BudgetSpec(**budget),
            on_handoff=_notifier(*_last(layers, "on_handoff"), reader),
            notify=_notifiers(layers, reader),
            tester=_tester(layers, aliases, reader),
            services=resolve_services(_last(layers, "services", ())[0]),
            **{key: getattr(form, key) for form, _ in layers for key in form.model_fields_set & _AS_WRITTEN},
        )


def _file(place: Place) -> Path:
    return (place.folder / Path(place.source).name).resolve()


def _installing(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with only their `setup`, `link` and `services`."""
    kept = ("setup", "link", "services")
    return [
        (Workflow.model_construct(**{k: v for k, v in form.given().items() if k in kept}), place)
        for form, place in layers
    ]


def _last(layers: Sequence[Layer], key: str, default: Any = None) -> tuple[Any, Place]:
    """The value of `key` in the last layer that gives it."""
    for form, place in reversed(layers):
        if key in form.model_fields_set:
            return getattr(form, key), place.at(key)
    return default, layers[-1][1]


def _ladder(layers: Sequence[Layer], aliases: Aliases, reader: Reader) -> tuple[RungSpec, ...]:
    rungs, place = _last(layers, "ladder")
    if not rungs and not place.value:  # Rungs that were written, but are invalid, have their own message.
        reader.problems.add(place, "has no rung. Name a worker, or leave the key out")
    return tuple(
        RungSpec(
            worker=resolve_agent(rung.worker, place.at(index, "worker"), aliases, reader),
            attempts=rung.attempts,
        )
        for index, rung in enumerate(rungs)
    )


def _judge(layers: Sequence[Layer], aliases: Aliases, reader: Reader) -> AgentSpec | None:
    judge, place = _last(layers, "judge")
    if judge is None or str(judge.use).lower() == NONE:
        return None
    spec = resolve_agent(judge, place, aliases, reader)
    if spec is not UNRESOLVED and not BACKENDS[spec.backend].can_judge:
        fix = f"Name a model's API, claude-code:MODEL or {NONE}"
        reader.problems.add(place, f"{quote(spec.use)} can work but not judge. {fix}")
    return spec


def _notifier(target: str | None, place: Place, reader: Reader, **keys: Any) -> Notifier | None:
    if target is None or target.lower() == NONE:
        return None
    if problem := recipients.target_problem(target):
        reader.problems.add(place, problem)
    return Notifier(target=target, dir=reader.stored(place.folder), **keys)


def _notifiers(layers: Sequence[Layer], reader: Reader) -> tuple[Notifier, ...]:
    written, place = _last(layers, "notify", ())
    notifiers = (_notifier(each.to, place.at(n), reader, when=each.when) for n, each in enumerate(written))
    return tuple(filter(None, notifiers))


def _tester(layers: Sequence[Layer], aliases: Aliases, reader: Reader) -> TesterSpec | None:
    tester, place = _last(layers, "tester")
    if tester is None or str(tester.use).lower() == NONE:
        return None
    keys = {key: value for key, value in tester.given().items() if key in Agent.model_fields}
    agent = resolve_agent(Agent.model_construct(**keys), place, aliases, reader)
    if agent.batch:
        reader.problems.add(
            place, "a tester cannot use `batch`, since each of its calls could take a day. Remove it"
        )
    return TesterSpec(agent=agent, file=tester.file, run=tester.run)


def _rubric(layers: Sequence[Layer], kind: ArtifactType, reader: Reader) -> RubricSpec:
    """The rubric of the last layer that gives one for that type, as `standard` does for every type."""
    choice, place = _last(layers, "rubric")
    since = max(index for index, (form, _) in enumerate(layers) if "rubric" in form.model_fields_set)
    by_type = resolve_rubrics(place.given(choice), reader)
    if kind not in by_type:
        return _rubric(layers[:since], kind, reader)
    # A threshold is on one rubric's scale, so it is not inherited past a change of rubric.
    rubric, (threshold, place) = by_type[kind], _last(layers[since:], "threshold")
    is_for_another = rubric.threshold is None and any(each.threshold for each in by_type.values())
    return rubric if threshold is None or is_for_another else with_threshold(rubric, threshold, place, reader)


def _check_phases(phases: Sequence[Phase], place: Place, reader: Reader) -> None:
    names = [phase.name for phase in phases]
    for index, name in enumerate(names):
        if name in names[:index]:
            reader.problems.add(place.at(index, "name"), f"another phase is named {quote(name)}. Rename one")
    if phases and phases[-1].read_only:
        message = "the last phase delivers the work, so it cannot be read-only. Let it mend what it finds"
        reader.problems.add(place.at(len(phases) - 1, "read_only"), message)


def _for_read_only(spec: WorkflowSpec) -> WorkflowSpec:
    """The workflow for a read-only phase: without the custom and writing-order rules of the final work."""
    custom = {rule.name for rule in spec.rules.custom}
    must_pass = tuple(name for name in spec.rules.must_pass if name not in custom)
    lifted = {"custom": (), "writing_order": (), "must_pass": must_pass}
    return spec.replace(rules=spec.rules.model_copy(update=lifted))


def _frozen(value: Any) -> Any:
    """A hashable cache key for a workflow choice. Functions go by `id`, as they outlive the load."""
    if isinstance(value, str | Path | int | float | bytes | None):
        return type(value), value
    if isinstance(value, Form):
        return _frozen(value.given())
    if isinstance(value, Mapping):
        return frozenset((key, index, _frozen(item)) for index, (key, item) in enumerate(value.items()))
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else id(value)
