echo "$ORCHESTRATOR_TASK" >>"$ORCHESTRATOR_TASK_DIR/calls"
[ "$ORCHESTRATOR_TASK" = change ] && echo changed >new.txt
[ "$ORCHESTRATOR_TASK" = refused ] && echo wrong || echo "right $ORCHESTRATOR_ATTEMPT"
