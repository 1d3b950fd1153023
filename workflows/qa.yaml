# Any artifact against a quality bar, from 0 to 1, with the probes. `threshold` moves the pass mark from 0.8.
rubric: qa
