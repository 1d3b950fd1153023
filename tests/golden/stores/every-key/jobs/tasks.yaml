# Every task waits for the first, which pauses, so all are stored and no other agent is called.
workflow:
  name: whole
  ladder: &id002
  - worker: &id001
      use: openai:some-model
      timeout: 77
      base_url: https://never-called.invalid/v1
      api_key: ${GOLDEN_KEY}
      effort: high
      system: Be exact. Précis.
      price: {input: 1, output: 2, cache_read: 0.5, cache_write: 1.5, call: 0.01}
      max_tokens: 900
      max_turns: 7
    attempts: 3
  judge: *id001
  rubric: &id003
    name: own
    format: qa
    instructions: Read closely.
    dimensions:
      accuracy:
        description: Is it true?
        floor: 0.5
        levels: {0.9-1: All of it}
    threshold: 0.75
    retry_from: 0.3
    probes: true
  min_score: 61
  rules: &id004
    forbidden: [rm -rf]
    must_pass: [schema, tidy]
    writing_order: [Summary, Details]
    tools:
      allow: {read: ''}
      deny: {bash: Use read.}
    blast_radius:
      max: high
      levels:
        high: {direct: 9, transitive: 30}
      command: echo low
    deductions: {schema: 21}
    judge_from: 41
    custom:
    - {use: 'python:golden_rules:tidy', name: tidy, deduction: 7}
  budget: &id005 {usd: 2, minutes: 9, tokens: 90000}
  checks: &id006 ['true']
  sandbox: 'off'
  on_handoff: 'true'
  subagents: &id007 [Explore]
tasks:
- id: first
  prompt: Go first.
  workflow:
    ladder: ['command:exit 1']
    judge: command:cat verdict
    budget: &id008 {usd: 1, minutes: 5}
- id: whole
  prompt: 'Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write
    it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode ✓ Write it. Ünïcode
    ✓ '
  criteria: [Is short]
  type: api_response
  output: out.json
  files:
    notes.txt: Notes.
    data.bin: {from: data.bin}
  checks:
  - run: sh held.sh
    name: held
    files: {held.sh: echo done}
    hidden: true
    timeout: 33
    junit: report.xml
    expect: done
    known_failures: [test_old]
    env: [GOLDEN_SETTING]
    network: true
    exclusive: true
  context: {guide: A guide.}
  reference: The answer.
  schema: {type: object}
  required_fields: [name]
  rules:
    forbidden: [sudo]
  needs: [first]
- id: change
  prompt: Change it.
  type: code
  repo: ../repo
  base: worktree
  link: [vendor]
  setup: ['true']
  protect: [docs/**]
  unprotect: [tests/old.py]
  needs: [first]
- id: review
  prompt: Review it.
  repo: ../repo
  read_only: true
  needs: [first]
- id: row
  prompt: Say {{word}}.
  each: rows.csv
  needs: [first]
- id: program
  prompt: Run.
  workflow:
    name: whole
    ladder: *id002
    judge:
      use: claude-code:sonnet
      allowance: 0.5
      tools: [Read]
      deny_tools: [Bash]
      args: [--verbose]
      env: {MODE: quiet}
    rubric: *id003
    min_score: 61
    rules: *id004
    budget: *id005
    checks: *id006
    sandbox: 'off'
    on_handoff: 'true'
    subagents: *id007
  needs: [first]
- id: probed
  prompt: Probe.
  checks:
  - {run: 'true', probe: malformed_input}
  needs: [first]
- id: phased
  prompt: In steps.
  repo: ../repo
  workflow:
    name: whole
    ladder: *id002
    judge: *id001
    rubric: *id003
    min_score: 61
    rules: *id004
    budget: *id005
    checks: *id006
    sandbox: 'off'
    on_handoff: 'true'
    subagents: *id007
    phases:
    - name: plan
      instructions: Plan it.
      criteria: [Has steps]
      read_only: true
    - {name: draft, instructions: Draft it.}
    - name: polish
      instructions: Polish it.
      checks: [test -s output.txt]
  needs: [first]
- id: qa
  prompt: Go.
  needs: [first]
  workflow:
    ladder: &id009 ['command:echo hi']
    judge: command:cat verdict
    budget: *id008
    rubric: qa
- id: governance
  prompt: Go.
  needs: [first]
  workflow:
    ladder: *id009
    judge: command:cat verdict
    budget: *id008
    rubric: governance
    probes: [stale_state, flaky_test]
- id: copied
  prompt: Go.
  needs: [first]
  workflow:
    ladder: *id009
    judge: command:cat verdict
    budget: *id008
    rubric:
      name: qa
      format: qa
      threshold: 0.9
      retry_from: 0.4
      probes: true
      instructions: 'The task and its criteria are the quality bar. Compare the work with that bar, and with the
        reference if

        there is one. Be strict, and be fair: hold it to what was asked, not to what you would have asked.


        Name the few differences that matter, each concrete enough to find, rather than many vague ones. Give each

        a suggestion that can be carried out in one revision.

        '
      dimensions:
        correctness: {description: 'Does it work?', floor: 0.4}
        completeness: {description: 'Is it all there?', floor: 0.4}
        quality: {description: 'Is it well made?', floor: 0.4}
        intent_alignment: {description: 'Does it meet the spirit of the request, as well as its letter?', floor: 0.4}
        domain_specific: {description: 'Does it pass the test of its own type: valid syntax for code, conformance
            to the schema for an API response, visual fidelity for a screenshot, readability for a document?', floor: 0.4}
- id: floorless
  prompt: Go.
  needs: [first]
  workflow:
    ladder: *id009
    judge: command:cat verdict
    budget: *id008
    rubric:
      format: qa
      dimensions:
        tone: {description: 'Kind?'}
        quality: {floor: 0.6}
- id: inherited
  prompt: Go.
  needs: [first]
  workflow:
    ladder: *id009
    judge: command:cat verdict
    budget: *id008
    rubric:
      dimensions:
        correctness: {floor: 9}
- id: tested
  prompt: Go.
  needs: [first]
  workflow:
    ladder: *id009
    judge: command:cat verdict
    budget: *id008
    tester: command:cat tests
  output: a.py
