"""The independent tester: having tests written without sight of the work, and running them."""
