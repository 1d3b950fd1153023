"""One module for each test runner whose results the gate can read."""
