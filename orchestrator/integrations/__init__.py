"""Doors for other agents: Claude Code's hooks, and a server for any MCP client."""
