"""HTTP/2, on the h2 library. `session` has what both directions share: frames to events, and flow
control for each stream. `server` faces the agent, and `client` the upstream."""
