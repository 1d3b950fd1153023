"""What the work may not change, because the checks rest on it."""
