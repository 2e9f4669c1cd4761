"""Rendering a task's `description`, `doc_to_text` and `doc_to_target`.

In their Jinja, `views.plain.show(…)` calls the macro `show` of templates/views/plain.jinja.
"""

import json
import re
from collections.abc import Callable, MutableMapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import jinja2

from harness_ext import templates
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.files import read_text
from harness_ext.metrics.documents import (
    Answer,
    Document,
    LabelSet,
    Role,
    assign_symbols,
    get_linked_lines,
    get_spans,
    match_arguments,
)
from harness_ext.metrics.scores import WORDING_COUNT
from harness_ext.task_config import PROMPT_KEYS, TEMPLATE_KEYS, TaskConfig, TaskOptions

TEMPLATES_DIRECTORY = Path(templates.__file__).parent
TEMPLATE_OPTIONS: dict[str, Sequence[Any]] = {
    "wording": range(1, WORDING_COUNT + 1),
    "paragraphs": (False, True),
    "schema": (False, True),
}
"""The task options that templates see, each with its values. The first value is the default."""

_INLINE = jinja2.Environment(undefined=jinja2.StrictUndefined)
_INLINE.filters |= {"spans": get_spans, "linked_lines": get_linked_lines, "matched": match_arguments}
# Unlike `tojson`, `json` escapes neither HTML nor non-ASCII characters.
_INLINE.filters |= {"symbols": assign_symbols, "json": partial(json.dumps, ensure_ascii=False)}
_FILES = _INLINE.overlay(trim_blocks=True, lstrip_blocks=True)


@cache
def _compile_template(source: str, path: str | None) -> CodeType:
    """Compile once for all tasks and options. `path` is None for the Jinja in a task's YAML."""
    return (_FILES if path else _INLINE).compile(source, filename=path)


class _TemplateLoader(jinja2.BaseLoader):
    """Searches the directory of the option `templates`, the task's directory and the package, in that order."""

    def __init__(self, replacement_directory: str | None, task_directory: str | None) -> None:
        directories = (replacement_directory, task_directory, TEMPLATES_DIRECTORY)
        self._directories = [Path(directory).expanduser() for directory in directories if directory]
        self.compiled: dict[str, CodeType] = {}
        self.replacements = _list_templates(self._directories[:1]) if replacement_directory else []
        if replacement_directory and not self.replacements:
            raise ArgevalError(f"{replacement_directory} has no .jinja file. Copy some from {TEMPLATES_DIRECTORY}.")
        for name in self.replacements:  # a misspelled name would silently keep the packaged text
            if name not in (known := _list_templates(self._directories[1:])):
                raise make_unknown_name_error(f"template in {replacement_directory}:", name, known)

    def load(
        self, environment: jinja2.Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        if name not in self.compiled:
            path = next(filter(Path.is_file, (directory / name for directory in self._directories)), None)
            if path is None:
                hint = "Give a task's directory as --include_path."
                raise make_unknown_name_error("template", name, _list_templates(self._directories), hint)
            # After a tag, trailing whitespace would make Jinja keep the newline, and add an empty line to the prompt.
            source = re.sub(r"(?m)(?<=[%#]\})[ \t]+$", "", read_text(path))
            self.compiled[name] = _compile_template(source, str(path))
        return jinja2.Template.from_code(environment, self.compiled[name], globals or {})


def _list_templates(directories: Sequence[Path]) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for root in directories for path in root.rglob("*.jinja"))


class _TemplateNamespace(dict[str, SimpleNamespace]):
    """One directory's templates, loaded on first use, with macros whose output is stripped."""

    def __init__(self, environment: jinja2.Environment, directory: str, substitute: str | None) -> None:
        self._environment, self._directory, self._substitute = environment, directory, substitute

    def __missing__(self, name: str) -> SimpleNamespace:
        path = f"{self._directory}/{name}.jinja" if self._substitute is None else self._substitute
        module = self._environment.get_template(path).module
        macros = {key: _strip_output(macro) for key, macro in vars(module).items() if callable(macro)}
        return self.setdefault(name, SimpleNamespace(**macros))


def _strip_output(macro: Callable[..., str]) -> Callable[..., str]:
    return lambda *args, **kwargs: macro(*args, **kwargs).strip()


class PromptTemplates:
    """Renders a task's instructions, questions and responses under its options, for a corpus with `label_set`."""

    def __init__(self, config: TaskConfig, options: TaskOptions, label_set: LabelSet | None = None) -> None:
        self.response_format = config["metadata"].get("response_format") if options.schema else None
        self._config, self._label_set = config, label_set
        self._loader = _TemplateLoader(options.templates, config.get("directory"))
        self._variables = {name: getattr(options, name) for name in (*TEMPLATE_OPTIONS, "genre")}
        self._get_templates = cache(self._create_templates)

    @property
    def replaced(self) -> list[str]:
        """The templates loaded so far that the option `templates` supplied."""
        return [name for name in self._loader.replacements if name in self._loader.compiled]

    def render_instructions(self, role: Role, has_exemplars: bool, wording: int | None = None) -> str:
        variables = self._variables | {"wording": wording} if wording else self._variables
        return self._render_key("description", variables, role=role, has_exemplars=has_exemplars)

    def render_question(self, document: Document) -> str:
        return self._render_key("doc_to_text", self._variables, **document, doc=document)

    def render_response(self, document: Document, answer: Answer) -> str:
        """Return `answer` as a model should write it."""
        return self._render_key("doc_to_target", self._variables, **document, doc=document, answer=answer)

    def render_probes(self, probes: Sequence[tuple[Document, Answer]], **options: Any) -> list[str]:
        """Return everything that the templates render for `probes`, under `options` and the default `TEMPLATE_OPTIONS`.

        A template need not support options that the run does not use, so an error is rendered as its message.
        """
        variables = self._variables | {name: values[0] for name, values in TEMPLATE_OPTIONS.items()} | options
        roles = dict.fromkeys(document["passages"][0]["role"] for document, _ in probes)
        contexts = [("description", {"role": r, "has_exemplars": flag}) for r, flag in product(roles, (False, True))]
        for document, answer in probes:
            context = {**document, "doc": document}
            contexts += [("doc_to_text", context), ("doc_to_target", context | {"answer": answer})]
        texts = []
        for key, context in contexts:
            try:
                texts.append(self._render_key(key, variables, **context))
            except ArgevalError as error:
                texts.append(str(error.__cause__))
        return texts

    def _render_key(self, key: str, variables: dict[str, Any], /, **context: Any) -> str:
        try:
            return self._get_templates(**variables)[key].render(context).strip()
        except jinja2.TemplateSyntaxError as error:
            location = f"{error.filename or 'The prompt of the task'}, line {error.lineno}"
            raise ArgevalError(f"{location}: {error.message}") from error
        except (jinja2.TemplateError, ArithmeticError, AttributeError, TypeError, ValueError) as error:
            raise ArgevalError(
                f"A template failed: {error}. Compare it with those in {TEMPLATES_DIRECTORY}."
            ) from error

    def _create_templates(self, **variables: Any) -> dict[str, jinja2.Template]:
        environment = _FILES.overlay(loader=self._loader)
        substitutes = {"frame": None} | {directory: self._config.get(key) for key, directory in TEMPLATE_KEYS.items()}
        namespaces = {name: _TemplateNamespace(environment, name, other) for name, other in substitutes.items()}
        environment.globals = environment.globals | namespaces | variables | {"label_set": self._label_set}
        compiled = {key: _compile_template(self._config[key], None) for key in PROMPT_KEYS}
        return {
            key: jinja2.Template.from_code(environment, code, environment.globals) for key, code in compiled.items()
        }
