# Classes of fault that the judge audits, each only where it applies.
# `applies_to` completes "work that ...", and `evidence` completes "the evidence should show that ...".
malformed_input:
  applies_to: takes input
  evidence: bad values and boundary values are refused cleanly
prompt_injection:
  applies_to: handles text that it cannot trust
  evidence: instructions planted in that text stay data
cancel_resume:
  applies_to: runs for long, or can be resumed
  evidence: stopping and resuming neither repeats work nor loses state
stale_state:
  applies_to: uses cached or derived state
  evidence: the state is rebuilt or invalidated when its source changes
dirty_worktree:
  applies_to: touches a working tree
  evidence: uncommitted edits that are none of its business survive
hung_command:
  applies_to: starts commands
  evidence: a command that hangs meets a time limit and gives a clear failure
flaky_test:
  applies_to: adds tests, or times them
  evidence: repeated runs agree
misleading_output:
  applies_to: claims success on the strength of some output
  evidence: the effect itself happened
repeated_interrupt:
  applies_to: changes things in several steps
  evidence: an interruption at any step is harmless or rolled back
