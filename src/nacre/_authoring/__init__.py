"""Tools that explain, test, compare and write policies. None needs a sandbox, or Linux.

- `effective` loads a policy with its providers as the prover's `Subject`, which the rest takes.
- `explain` puts one request to the real decision function, and `expectations` a file of them.
- `diff` says in `sentences` what a change grants and takes away, and `diff_report` shows that.
- `sightings` gathers what a run did, `draft` turns it into rules, and `draft_file` into a policy.
  `learn` and `suggest` are the two sources of sightings: a trusted run, and a log's denials.

Nothing is imported here, so that each command loads only its own part.
"""
