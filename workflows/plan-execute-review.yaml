# Three tasks in a chain: ID/plan, ID/execute and ID. The review starts from the executed work and hands back
# the work itself, so ID is accepted only when the whole of it passes the task's checks and the judge again.
phases:
  - name: plan
    read_only: true
    instructions: |
      Write a plan for the task below. Do not carry it out, and change no file. Someone else will work from
      your plan, so say what to change and where, in which order, what could go wrong, and how to tell that
      it works.
    criteria:
      - Every requirement of the task has a step
      - Each step is concrete enough to carry out without asking
      - It names the risks and edge cases, and how the result will be verified
    rubric: qa
    probes: false

  - name: execute
    instructions: |
      Carry out the task below, following the accepted plan. Where the plan and the task disagree, the task
      wins.

  - name: review
    instructions: |
      The task below has been carried out, and that work is your draft. Read it as a sceptical reviewer:
      compare it with the task and the plan, follow the failure paths, and mend whatever you find.
      What you hand back is the finished work, never comments on it. If the work is files, leave them as they
      should ship. If it is a text, reply with the whole text, even when you changed nothing.
    criteria:
      - It is the finished work that the task asks for, not a review of that work
    probes: true
