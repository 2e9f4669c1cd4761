"""What `argeval` does, as functions. harness_ext.cli parses their arguments and prints their results."""
