# Any artifact against a quality bar, from 0 to 1.
name: qa
format: qa
threshold: 0.8    # from here: pass
retry_from: 0.4   # from here: revise. Under it: fail, which goes to the next rung at once
probes: true
instructions: |
  The task and its criteria are the quality bar. Compare the work with that bar, and with the reference if
  there is one. Be strict, and be fair: hold it to what was asked, not to what you would have asked.

  Name the few differences that matter, each concrete enough to find, rather than many vague ones. Give each
  a suggestion that can be carried out in one revision.
dimensions:
  correctness:
    description: Does it work?
    floor: 0.4
  completeness:
    description: Is it all there?
    floor: 0.4
  quality:
    description: Is it well made?
    floor: 0.4
  intent_alignment:
    description: Does it meet the spirit of the request, as well as its letter?
    floor: 0.4
  domain_specific:
    description: >-
      Does it pass the test of its own type: valid syntax for code, conformance to the schema for an API
      response, visual fidelity for a screenshot, readability for a document?
    floor: 0.4
