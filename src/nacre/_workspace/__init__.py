"""The host's files: which of them a sandbox sees, and which it must not change.

`implicit` adds Nacre's own grants to a policy, helped by `tools` and `git`. `view` turns the
effective policy into mounts, `guards` seals parts of them and `deny` hides others. `image` says
which paths are an image's, `gpu` what a GPU needs, and `stubs` tidies the kept home. One rule runs
through them all: what an agent can write (a link, a `#!` line, a worktree pointer) never selects a
mount, and no host tool is run on it.
"""
