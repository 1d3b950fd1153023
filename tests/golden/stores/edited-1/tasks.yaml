workflow: {judge: none, sandbox: "off", ladder: [{worker: 'command:sh "$ORCHESTRATOR_TASK_DIR/worker.sh"', attempts: 1}]}
defaults: {checks: [grep right output.txt]}
tasks:
  - {id: kept, prompt: Write a line.}
  - {id: reworded, prompt: Write a better line.}
  - {id: change, prompt: Add new.txt., repo: repo, checks: [test -f new.txt]}
  - {id: after, prompt: Write the next line., needs: kept}
  - {id: refused, prompt: Write a line.}
