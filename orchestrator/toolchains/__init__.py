"""What is particular to each ecosystem, in one file for each."""
