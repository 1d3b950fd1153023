"""Claude Code's hooks. `entry`, `session` and `policy` run on every use of a tool, so they import little."""
