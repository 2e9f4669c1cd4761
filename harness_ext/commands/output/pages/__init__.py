"""HTML pages that open from disk, with no server or network."""

from pathlib import Path

import jinja2

from harness_ext.commands.output.tables import format_cell


def render_page(template_name: str, **variables: object) -> str:
    """Render a template of this directory, with HTML-escaped `variables`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_cell"] = format_cell
    return environment.get_template(template_name).render(variables)
