"""What the gateway and supervisors share in talking to an operator's gRPC services."""
