"""A task's state machine (generate, score, judge, retry, escalate, hand off) and the code that runs it."""
