"""The journal of events: its databases, its index, and its copy in log files."""
