"""The operator's gRPC services that supervisors show traffic to."""
