"""The prover: what does one policy allow that another does not?

    from nacre._prover.compare import compare
    from nacre._prover.subject import load_subject, subject

    candidate = load_subject("agent.yaml", ["github"])  # or subject(policy, attached_profiles)
    answer = compare(candidate, load_subject("boundary.yaml"), timeout=10)
    answer.result  # within_boundary, exceeds_boundary, unsupported or inconclusive
    answer.findings  # each grant that goes beyond, with a witness: see `findings`
    answer.undecided  # what could not be settled, and why. With any, findings may be missing
    answer.assumptions

Swap the two for what a change takes away. `compare` does no I/O, raises nothing for any parsed
policy and shares no state, so threads may call it at once. Loading raises PolicyError.
`risk.assess` sorts what a change grants into risks. A server calls both through `isolated`.

No string reaches the solver. `classes` splits all texts into the few that the globs can tell
apart. `network` walks through the classes of which an action has one: host, port, address
(`places`), path, method, tool or operation (`contents`). What it can have any set of, such as
programs in its ancestry, query values, root fields and arguments, is left to Z3 (`logic`). `side`
is the decision function written as such formulas, and `replay` puts each witness to the real one.
`local` compares files, identity and Landlock, and `coverage` lists the fields that are understood.
"""
