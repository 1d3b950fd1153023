"""`init`: guesses how a repository is installed and checked, tries that, and writes it down."""
