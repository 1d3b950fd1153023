#!/bin/sh
# Makes a store with three runs of one file, using the release on PATH: make_edited.sh FOLDER
set -e
here=$(cd "$(dirname "$0")" && pwd) && mkdir "$1" && target=$(cd "$1" && pwd) && cd "$(mktemp -d)"
export HOME="$PWD/home" ORCHESTRATOR_STORE=store
sh "$here/1/repo.sh"
cat >worker.sh <<'END'
echo "$ORCHESTRATOR_TASK" >>"$ORCHESTRATOR_TASK_DIR/calls"
[ "$ORCHESTRATOR_TASK" = change ] && echo changed >new.txt
[ "$ORCHESTRATOR_TASK" = refused ] && echo wrong || echo "right $ORCHESTRATOR_ATTEMPT"
END
cat >tasks.yaml <<'END'
workflow: {judge: none, sandbox: "off", ladder: [{worker: 'command:sh "$ORCHESTRATOR_TASK_DIR/worker.sh"', attempts: 1}]}
defaults: {checks: [grep right output.txt]}
tasks:
  - {id: kept, prompt: Write a line.}
  - {id: reworded, prompt: Write a first line.}
  - {id: change, prompt: Add new.txt., repo: repo, checks: [test -f new.txt]}
END
orchestrator run tasks.yaml
cat >>tasks.yaml <<'END'
  - {id: after, prompt: Write the next line., needs: kept}
  - {id: refused, prompt: Write a line.}
END
orchestrator run tasks.yaml || orchestrator reject refused
sed 's/a first line/a better line/' tasks.yaml >edited && mv edited tasks.yaml
orchestrator run tasks.yaml --only reworded
mkdir "$target/store" && cp store/journal.db "$target/store" && cp tasks.yaml worker.sh "$target"
