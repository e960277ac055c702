"""Fills in a page. Whatever a user wrote is escaped."""

import functools

import jinja2


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


@functools.cache
def compiled(template: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("wakeline", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = figure
    return environment.get_template(template)


def filled(template: str, **values: object) -> str:
    return compiled(template).render(values)
