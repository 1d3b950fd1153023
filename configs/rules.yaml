# The numbers behind the gate's rules. `rules` in a workflow or a task changes any of them.
deductions:           # from 100, once for each broken rule
  schema: 15
  required_fields: 15
  writing_order: 15
  permissions: 40
  blast_radius: 40
  custom: 40          # for a rule of your own that gives no `deduction`
judge_from: 70        # under this subtotal the judge is not asked, and the work never passes
blast_radius:
  levels:             # the dependants at which each level starts; either number is enough
    medium: {direct: 5, transitive: 30}
    high: {direct: 15, transitive: 100}
    critical: {direct: 30, transitive: 200}
