# Stands in for a linter that is switched off.
exit 0
