# `standard`, with tests from a model that never sees the work. Fewer wrong passes, for more calls and handoffs.
tester: sonnet
