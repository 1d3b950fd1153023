"""The machine, drawn as Mermaid."""

from orchestrator.loop.machine import MACHINE
from orchestrator.model.status import SETTLED, WORKING, State

GROUP = "working"


def mermaid() -> str:
    """Every transition. Those that every working state shares are drawn once, from a box around them."""
    edges: dict[tuple[str, str, str], None] = {}
    for trigger, event in MACHINE.events.items():
        for transition in (each for rows in event.transitions.values() for each in rows):
            guards = [condition.func for condition in transition.conditions]
            label = " ".join([trigger, *(f"if {guard}" for guard in guards)]).replace("_", " ")
            if trigger == "resume":
                edges[State.PAUSED, GROUP, "resume where it was"] = None
            else:
                edges[transition.source.lower(), str(transition.dest).lower(), label] = None
    shared = {(to, label) for _, to, label in edges if all((state, to, label) in edges for state in WORKING)}
    drawn = dict.fromkeys(
        (GROUP if source in WORKING and (to, label) in shared else source, to, label)
        for source, to, label in edges
    )
    lines = [
        f"state {GROUP} {{",
        *(f"    {state}" for state in WORKING),
        "}",
        f"[*] --> {State.QUEUED}",
        *(f"{source} --> {to}: {label}" for source, to, label in drawn),
        *(f"{state} --> [*]" for state in SETTLED),
    ]
    return "\n    ".join(["stateDiagram-v2", *lines])
