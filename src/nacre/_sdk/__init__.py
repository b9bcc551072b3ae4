"""The client behind `nacre.sdk`. The command line shares its connection and its registrations."""
