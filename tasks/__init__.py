"""RRv2's tasks: a YAML file for each, and the Python that those files name."""
