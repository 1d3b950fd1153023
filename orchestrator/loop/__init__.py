"""Generate, score, judge, retry, escalate, hand off: the machine, and what drives it."""
