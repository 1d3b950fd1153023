# Four dimensions from 1 to 10. The work passes when each one reaches its floor.
name: evaluator
format: evaluator
instructions: |
  Keep 7 for work that is really good. Work with faults that would embarrass a senior engineer is a 5.

  Before you score:
  1. List what the task asks for, and find each item in the work.
  2. Follow the ordinary case from start to end. Then follow each way in which it can go wrong.
  3. Look for hard-coded values, stray prints, TODOs and stubs.
  4. Check that public functions are annotated, and that exceptions are caught where they can be dealt with.

  Score each dimension on its own: strength in one never makes up for weakness in another.
  Where the work is not code, read code_quality as craft: structure, clarity and economy.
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
      9-10: No bugs. Errors are handled, input is validated, and it is secure.
      7-8: Small faults, but no crash in normal use and no security worry.
      5-6: Unhandled exceptions, missing validation or possible races.
      3-4: Known bugs, type errors, crashes on some input, or security worries.
      1-2: The approach itself is wrong.
  code_quality:
    description: Is it well made, and easy to maintain?
    floor: 6
    levels:
      9-10: >-
        A sound design with no repetition. Functions are under 40 lines and files under 300, with named
        constants, structured logs and full types.
      7-8: Mostly clean, logged and typed.
      5-6: Functions over 80 lines, print in place of logs, missing types or magic numbers.
      3-4: Many large functions, mixed responsibilities or bare excepts.
      1-2: No structure, hard-coded values and no error handling.
  format_compliance:
    description: Does it keep to the format and the conventions of the task and its context?
    floor: 8
    levels:
      9-10: Every convention is followed.
      7-8: Small slips.
      5-6: Some breaches, though the structure is mostly right.
      3-4: Many breaches, and inconsistent names.
      1-2: The format is ignored.
