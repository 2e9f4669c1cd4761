"""Compiling the text-only RRv2 tasks into a task directory for stock lm-eval: plain YAML and one Python module."""

import ast
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from harness_ext.errors import ArgevalError
from harness_ext.files import write_file
from harness_ext.metrics.parsers import get_packaged_name
from harness_ext.prompt_templates import TEMPLATES_DIRECTORY
from harness_ext.task_config import TASKS_DIRECTORY, get_base_configs, load_task_config
from harness_ext.task_spec import TaskSpec

EXPORTED_MODULES = (
    *("metrics.documents", "metrics.reading", "tasks.rrv2", "metrics.parsers.strict"),
    *("metrics.scores", "metrics.problems", "tasks.tokens", "tasks.upstream"),
)
"""In dependency order. Their source is Python 3.10 in upstream's formatting, since it is copied verbatim."""

_MACRO_CALL = re.compile(r'\{\{ (\w+)\.(\w+)\.(\w+)\((.*)\)( or "none")? \}\}')
_JINJA_TAG = re.compile(r"\{[{%].*?[%}]\}")
# The export has no options, so the branches that these constants select are resolved.
_CONSTANT_FOLDING = {
    r"\{#(?s:.*?)#\}\n": "",
    r"\{% if (?:false|paragraphs)\b[^%]*%\}(?s:.*?)\{% endif %\}(?:(?<=\n\{% endif %\})\n)?": "",
    r"\{% if true %\}(.*?)\{% endif %\}": r"\1",
    r" or schema\b": "",
    r'\{\{ "(.*)" if not schema \}\}': r"\1",
}


def export(directory: str | Path) -> Path:
    """Write the tasks that need only RRv2's text, with a README, in lm-eval's style, and return the directory.

    Args:
        directory: `lm_eval/tasks/rrv2` in a clone of lm-eval, or any directory for --include_path. It must be new or
            hold only an earlier export, which is overwritten.
    """
    directory = Path(directory).expanduser()
    contents = dict(_compile_configs())
    contents["utils.py"] = _compile_python(set(re.findall(r"!function utils\.(\w+)", "".join(contents.values()))))
    contents["README.md"] = (TASKS_DIRECTORY / "README.md").read_text("utf-8")
    existing = {path.name for path in directory.glob("*")} - {"__pycache__"}
    if directory.is_file() or (existing and existing != contents.keys()):
        raise ArgevalError(f"{directory} holds other files. Delete them, or name a new directory.")
    for name, content in contents.items():
        write_file(directory / name, content)
    return directory


def _compile_configs() -> Iterator[tuple[str, str]]:
    """Yield each YAML file's name and text. A task's file has only the keys that differ from its problem's base."""
    yield "_rrv2_template", (TASKS_DIRECTORY / "_upstream").read_text("utf-8")
    names = [name for name, config in get_base_configs().items() if "rrv2_text" in config.get("tag", [])]
    specs = [TaskSpec(config, {}) for config in map(load_task_config, names) if "inputs" not in config["metadata"]]
    for problem in dict.fromkeys(spec.problem for spec in specs):
        configs = {spec.name: _compile_keys(spec) for spec in specs if spec.problem is problem}
        base = configs[base_name := f"rrv2_{problem.name}_indices"]
        for name, keys in configs.items():
            parent = "_rrv2_template" if name == base_name else f"{base_name}.yaml"
            changed = [f"{key}:{value}\n" for key, value in keys.items() if name == base_name or value != base[key]]
            yield f"{name}.yaml", f"task: {name}\ninclude: {parent}\n{''.join(changed)}"


def _compile_keys(spec: TaskSpec) -> dict[str, str]:
    """Return the YAML source of each of a task's keys."""
    config, step = spec.config, spec.config["filter_list"][0]["filter"][0]
    parser = f"""
  - name: strict-match
    filter:
      - function: !function utils.StrictMatch
        parser: !function utils.read_{get_packaged_name(step["parser"])}"""
    metric = "\n  - metric: {}\n    aggregation: {}\n    higher_is_better: {}".format
    metrics = [metric(name, "!function utils.mean_f1", "true") for name in spec.metrics]
    longest = config["metadata"].get("longest_answer")
    templates = {"description": _render_description(spec)}
    templates |= {key: _inline_macros(config[key]) for key in ("doc_to_text", "doc_to_target")}
    return {
        "tag": f" [{', '.join(tag for tag in config['tag'] if tag != 'rrv2_text')}]",
        **{key: f" |\n{textwrap.indent(text.strip(), '  ')}" for key, text in templates.items()},
        "filter_list": parser + "\n        after_reasoning: true" * step.get("after_reasoning", False),
        "metric_list": "".join([*metrics, metric("unreadable", "mean", "false")]),
        "metadata": f"\n  version: 1.0\n  problem: {spec.problem.name}"
        + (f"\n  longest_answer: !function utils.{longest.__name__}" if longest else ""),
    }


def _render_description(spec: TaskSpec) -> str:
    """Return the instructions as text, with a Jinja branch only where they depend on the role or the exemplars."""
    render = spec.templates.render_instructions
    review = render("review", has_exemplars=False)
    reply = render("reply", has_exemplars=False)
    parts = []
    line_pairs = zip(review.split("\n"), reply.split("\n"), strict=True)
    for is_shared, pairs in groupby(line_pairs, lambda pair: pair[0] == pair[1]):
        first, second = map("\n".join, zip(*pairs, strict=True))
        parts += [first] if is_shared else ['{% if role == "review" %}', first, "{% else %}", second, "{% endif %}"]
    introduction = render("review", has_exemplars=True).removeprefix(f"{review}\n")
    return "\n".join([*parts, "{% if has_exemplars %}", introduction, "{% endif %}"])


def _inline_macros(template: str) -> str:
    """Replace each macro call with the macro's body, in which the arguments replace the parameters."""

    def expand_call(call: re.Match[str]) -> str:
        directory, name, macro, arguments, default = call.groups()
        source = (TEMPLATES_DIRECTORY / directory / f"{name}.jinja").read_text("utf-8")
        [(parameters, body)] = re.findall(rf"(?s)\{{% macro {macro}\((.*?)\) %\}}\n(.*?)\{{% endmacro %\}}", source)
        values = dict(zip(parameters.split(", "), arguments.split(", "), strict=True))
        variable = re.compile(rf'(?<![\w."])(?:{"|".join(values)})\b')
        body = _JINJA_TAG.sub(lambda tag: variable.sub(lambda name: values[name[0]], tag[0]), body)
        constants = "".join(re.findall(r"(?m)^\{% set .*\n", source.partition("{% macro")[0]))
        filters = 'trim | default("none", true)' if default else "trim"
        return f"{constants}{{% filter {filters} %}}\n{body.replace('doc.passages', 'passages')}{{% endfilter +%}}"

    template = _MACRO_CALL.sub(expand_call, template)
    for pattern, replacement in _CONSTANT_FOLDING.items():
        template = re.sub(pattern, replacement, template)
    return template


class _Definition(NamedTuple):
    """A top-level statement, or a method."""

    names: set[str]
    """The global names that it binds. A method binds the attribute `.name`."""
    source: str
    class_name: str | None = None


def _compile_python(entry_points: set[str]) -> str:
    """Return one module with the definitions that `entry_points` reference, directly or indirectly."""
    imports: list[ast.Import | ast.ImportFrom] = []
    definitions: list[_Definition] = []
    for module in EXPORTED_MODULES:
        package, _, name = f"harness_ext.{module}".rpartition(".")
        source = _remove_annotations(files(package).joinpath(f"{name}.py").read_text("utf-8"))
        statements = ast.parse(source).body
        imports += [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        definitions += _split_definitions(source.split("\n"), statements, keep_methods=module == EXPORTED_MODULES[-1])
    used, body = entry_points, ""
    while True:
        kept = [part for part in definitions if part.names & used and part.class_name in (None, *used)]
        if (source := _join_definitions(kept)) == body:
            break
        body = source
        used = used | set(_find_references(symtable.symtable(body, "utils.py", "exec")))
        used |= {f".{node.attr}" for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Attribute)}
    return f'"""RRv2: the loader, parsers, metrics and task class."""\n\n{_format_imports(imports, used)}\n\n\n{body}'


def _remove_annotations(source: str) -> str:
    """Return `source` without the annotations in its functions, which would need a sixth of the export's lines."""
    lines = source.split("\n")
    nodes = list(ast.walk(ast.parse(source)))
    fields = [child for node in nodes if isinstance(node, ast.ClassDef) for child in node.body]
    for node in sorted(nodes, key=lambda node: -getattr(node, "lineno", 0)):
        if isinstance(node, ast.FunctionDef):
            for parameter in ast.walk(node.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            end = next(i for i in range(node.lineno - 1, len(lines)) if re.search(r"\)( -> .*)?:( \.\.\.)?$", lines[i]))
            signature = f"{' ' * node.col_offset}def {node.name}({ast.unparse(node.args)}):"
            lines[node.lineno - 1 : end + 1] = [signature.replace("'", '"') + " ..." * lines[end].endswith("...")]
        elif isinstance(node, ast.AnnAssign) and node not in fields:
            lines[node.lineno - 1] = lines[node.lineno - 1].replace(f": {ast.unparse(node.annotation)} =", " =", 1)
    return "\n".join(lines)


def _split_definitions(lines: list[str], statements: list[ast.stmt], keep_methods: bool) -> Iterator[_Definition]:
    """Yield each statement with its leading comment and without docstrings beyond their first line."""
    for node in statements:
        if isinstance(node, ast.ClassDef) and not keep_methods:
            methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
            yield _Definition({node.name}, _get_source(lines, node, excluded=methods))
            methods = [method for method in methods if "abstractmethod" not in map(ast.unparse, method.decorator_list)]
            yield from (_Definition({f".{method.name}"}, _get_source(lines, method), node.name) for method in methods)
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield _Definition({node.name}, _get_source(lines, node))
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            names = {name.id for name in ast.walk(target) if isinstance(name, ast.Name)}
            yield _Definition(names, _get_source(lines, node))


def _get_source(lines: list[str], node: ast.stmt, excluded: list[ast.FunctionDef] | None = None) -> str:
    def get_line_range(node: ast.stmt) -> range:
        start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
        while lines[start - 1].lstrip().startswith("#"):
            start -= 1
        return range(start, node.end_lineno or 0)

    skipped = {index for child in excluded or [] for index in get_line_range(child)}
    source = "\n".join(lines[index] for index in get_line_range(node) if index not in skipped).rstrip()
    return re.sub(r'(?m)^( +"""[^"\n].*)(?<!""")\n(?s:.*?)"""$', r'\1"""', source)


def _join_definitions(definitions: list[_Definition]) -> str:
    """Separate definitions as a formatter does: two blank lines around a function or class, one before a method."""
    parts, follows_block = [], False
    for definition in definitions:
        is_block = bool(re.search(r"(?m)^ *(?:def|class) ", definition.source))
        blank_lines = 1 if definition.class_name else 2 * (is_block or follows_block)
        parts += ["\n" * blank_lines, definition.source, "\n"]
        follows_block = is_block
    return "".join(parts).lstrip()


def _find_references(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _find_references(child)


def _format_imports(imports: list[ast.Import | ast.ImportFrom], used: set[str]) -> str:
    """Return the imports of the `used` names from other packages, in isort's order."""
    names_by_import: dict[tuple[int, str, str], set[str]] = {}
    for node in imports:
        for alias in node.names:
            module = getattr(node, "module", alias.name)
            package = module.partition(".")[0]
            if package != "harness_ext" and (alias.asname or alias.name) in used:
                section = 0 if package in sys.stdlib_module_names else 2 if package == "lm_eval" else 1
                prefix = f"from {module} " if isinstance(node, ast.ImportFrom) else ""
                names_by_import.setdefault((section, prefix, module), set()).add(ast.unparse(alias))
    sections = (
        "\n".join(f"{key[1]}import {', '.join(sorted(names_by_import[key]))}" for key in keys)
        for _, keys in groupby(sorted(names_by_import), lambda key: key[0])
    )
    return "\n\n".join(sections)
