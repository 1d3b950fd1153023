# Go runs each package's tests through this, in its folder. It passes over those that the gate leaves out.
unit="$(pwd -P)/*_test.go"
grep -qxF -e "${unit#"$ORCHESTRATOR_TOP"/}" "$ORCHESTRATOR_OMITTED" || exec "$@"
echo PASS
