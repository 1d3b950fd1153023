# Puts the hooks back on the PYTHONPATH, which the check may have set itself.
PYTHONPATH=$ORCHESTRATOR_HOOKS/site${PYTHONPATH:+:$PYTHONPATH} exec "$program" "$@"
