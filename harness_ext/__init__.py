"""argeval: argument mining and argument pair extraction in peer reviews, for lm-evaluation-harness.

Every Python start-up imports this module for its hook, so the public names load on first use.
"""

lazy from harness_ext.commands.compare import compare
lazy from harness_ext.commands.demo import demo
lazy from harness_ext.commands.export import export
lazy from harness_ext.commands.mine import mine
lazy from harness_ext.commands.prompt import prompt
lazy from harness_ext.commands.report import report
lazy from harness_ext.commands.rescore import rescore
lazy from harness_ext.commands.score import score
lazy from harness_ext.commands.sweep import sweep
lazy from harness_ext.errors import ArgevalError
lazy from harness_ext.task import UserTask

__all__ = [
    "ArgevalError",
    "UserTask",
    "compare",
    "demo",
    "export",
    "mine",
    "prompt",
    "report",
    "rescore",
    "score",
    "sweep",
]
