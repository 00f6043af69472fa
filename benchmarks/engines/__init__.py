"""The runtimes that race, each in its fastest configuration for one caller."""
