"""OpenTelemetry export."""
