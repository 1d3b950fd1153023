# Four dimensions from 1 to 10. The work passes when each one reaches its floor.
name: evaluator
format: evaluator
instructions: |
  A 7 is work that a careful senior engineer would accept as it is. A 5 has a fault that would embarrass them.

  1. Work out what the task requires: each thing that it states, to the letter of its names, defaults and
     messages, and what must go on working. For a bug, find the root cause, and the other inputs and paths that
     share it. The example in a report is only one of them.
  2. Follow a concrete input through the work for each requirement, then the edges and the ways to fail. The
     work's own tests show only what its worker thought of.
  3. Block for a fault that you can show: a requirement that is missed, a fair input that goes wrong, an old
     behaviour that breaks, a stub. A suspicion, a far-fetched input or a matter of taste is a reservation. An old
     test that the task outdates is no fault.

  Score the change and not the code around it, by the customs of its language and its project. Score each
  dimension on its own. Where the work is not code, read code_quality as craft: structure, clarity and economy.
dimensions:
  completeness:
    description: Is everything that was asked for there?
    floor: 7
    levels:
      9-10: All of it, edge cases included, with no stub or TODO.
      7-8: The core is there. Gaps are small, and none is on a critical path.
      5-6: Most of it, but some paths or edge cases are left out.
      3-4: Key requirements are missing.
      1-2: Only a skeleton.
  correctness:
    description: Does it do the right thing, also when things go wrong?
    floor: 7
    levels:
      9-10: No bugs. It handles errors and bad input as its project does, and is secure.
      7-8: Small faults, but no crash in normal use and no security worry.
      5-6: A fair input meets an unhandled error, a missing check or a race.
      3-4: Plain bugs, type errors, crashes in normal use, or security worries.
      1-2: The approach itself is wrong.
  code_quality:
    description: Is it well made and easy to maintain, by the customs of its language and project?
    floor: 6
    levels:
      9-10: A sound design, in short units with no repetition. It is named, typed and logged as its project is.
      7-8: Mostly clean.
      5-6: It adds overlong functions, stray prints or magic numbers, or lacks the types that its project uses.
      3-4: It adds many large functions, mixes responsibilities or swallows errors.
      1-2: No structure, hard-coded values and no error handling.
  format_compliance:
    description: Does it keep to the format and the conventions of the task and its context?
    floor: 8
    levels:
      9-10: Every convention is followed.
      7-8: Small slips. It is an 8 unless one breaks a convention that the task or its project states.
      5-6: Some breaches, though the structure is mostly right.
      3-4: Many breaches, and inconsistent names.
      1-2: The format is ignored.
