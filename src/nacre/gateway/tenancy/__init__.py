"""What one workspace may take of the gateway's host."""
