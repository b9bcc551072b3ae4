"""The operator's services that modify, validate and hear of calls."""
