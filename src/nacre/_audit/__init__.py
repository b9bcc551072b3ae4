"""What was decided: events, their OCSF form, and the sinks that keep or explain them."""
