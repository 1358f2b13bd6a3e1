"""Renders the Jinja templates of the reports."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from drci_ros.evaluation.metrics import METRIC_TITLES


def render_template(package: str, template_name: str, **context: Any) -> str:
    """Renders a file from the `templates` directory of `package`, escaping every value.

    The template may extend or import those of this package.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template_name).render(metric_titles=METRIC_TITLES, **context)
    # A file name that is not valid UTF-8 contains surrogates, which cannot be written.
    return page.encode(errors="replace").decode()
