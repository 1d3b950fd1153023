ladder: [{worker: "command:sh $ORCHESTRATOR_TASK_DIR/worker.sh", attempts: 2}]
judge: {use: "command:sh $ORCHESTRATOR_TASK_DIR/judge.sh", price: {call: 0.01}}
checks: [grep -v wrong output.txt]
on_handoff: "true"
