"""Lets other agents use the gate: Claude Code's hooks, an MCP server, and their installer."""
