"""Words what an agent does, for people who watch its task."""

from orchestrator.model.agent import Reply, Role, ToolCall
from orchestrator.system.activity import show

SUBJECTS = ("file_path", "filePath", "path", "pattern", "query", "url", "description")
"""The arguments that say most about a tool call, the most telling first."""


def show_tool(role: Role, call: ToolCall) -> None:
    named = next((call.input[name] for name in SUBJECTS if call.input.get(name)), "")
    show(f"{role}: {call.name} {call.command or named or ' '.join(call.writes)}")


def show_news(role: Role, before: Reply, now: Reply) -> None:
    """Show what an agent has said and done between two of its reports."""
    if now.text.strip() and now.text != before.text:
        show(f"{role} says: {now.text}")
    for call in (now.tool_calls or ())[len(before.tool_calls or ()) :]:
        show_tool(role, call)
