# One score from 0 to 100.
name: governance
format: governance
threshold: 70    # from here: pass
retry_from: 50   # from here: retry. Under it: blocked, which goes to a person at once
instructions: |
  Award points under four heads, and add them up:
  - up to 40 for meeting the task's requirements;
  - up to 30 for keeping to the project's rules, as the task and its context give them;
  - up to 20 for being complete, with nothing stubbed or put off;
  - up to 10 for handling edge cases.
