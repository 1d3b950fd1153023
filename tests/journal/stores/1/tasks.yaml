# The run in `store/`, made by: run tasks.yaml --store store; approve approved; audit accepted --good
# Until a file named `mended` exists, one task meets an outage and one a broken judge.
workflow:
  ladder: [{worker: "command:sh $ORCHESTRATOR_TASK_DIR/worker.sh", attempts: 2}]
  judge: {use: "command:sh $ORCHESTRATOR_TASK_DIR/judge.sh", price: {call: 0.01}}
  checks: [grep -v wrong output.txt]
tasks:
  - {id: accepted, prompt: Write a line., files: {notes.txt: Some notes.}}
  - {id: approved, prompt: Write a line.}
  - {id: handed-off, prompt: Write a line.}
  - {id: waiting, prompt: Write another line., needs: handed-off}
  - {id: outage, prompt: Write a line.}
  - {id: unjudged, prompt: Write a line.}
