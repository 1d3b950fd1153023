# One score from 0 to 100. Broken rules only deduct, and a change that reaches far deducts too.
rubric: governance
rules:
  must_pass: []
  blast_radius: {max: medium}
