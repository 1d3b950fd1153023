"""Commands that the gate runs on a clean copy of the work, and what their results prove."""
