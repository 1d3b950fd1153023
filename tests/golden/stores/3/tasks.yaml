# Until a file named `mended` exists, one task meets an outage and one a broken judge.
workflow: flow.yaml
tasks:
  - {id: carried, prompt: Write a line.}
  - {id: accepted, prompt: Write a line., files: {notes.txt: Some notes.}}
  - {id: approved, prompt: Write a line.}
  - {id: submitted, prompt: Write a line.}
  - {id: handed-off, prompt: Write a line.}
  - {id: waiting, prompt: Write another line., needs: handed-off}
  - {id: outage, prompt: Write a line.}
  - {id: unjudged, prompt: Write a line.}
  - id: editing
    prompt: Write a line in output.txt.
    repo: repo
    workflow: {extends: flow.yaml, ladder: [{worker: "anthropic:claude-haiku-5-5", attempts: 2}]}
