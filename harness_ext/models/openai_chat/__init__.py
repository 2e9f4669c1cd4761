"""`openai-chat`, and the request loop that every back end shares.

`model` opens a `session` for the trials that the response store lacks, and requests them `online` or as a `batch`.
`capabilities` builds the bodies that the endpoint accepts, `transport` sends them within the `limiter`'s concurrency,
and `responses` parses the results. `truncation` detects a server that truncates prompts.
"""

lazy from harness_ext.models.openai_chat.model import OpenAIChat

__all__ = ["OpenAIChat"]
