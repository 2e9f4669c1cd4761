"""The Jinja macros that render all prompt text."""
