"""Commands that take their flags in groups. Typer itself only knows flat signatures."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

from typer.core import TyperCommand

from moorage.cli.settings import Settings

Command = Callable[..., None]

_LAST = ("project", "keep_revisions")  # in the help, these follow a command's own options


def takes(*groups: type) -> Callable[[Command], Command]:
    """Put these dataclasses' fields, annotated as for Typer, in the place of `settings`. One not given is None."""
    shared = [flag.replace(default=None) for group in groups for flag in inspect.signature(group).parameters.values()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> None:
            given = [group(*(values.pop(field.name) for field in fields(group))) for group in groups]
            command(settings=Settings(*given), **values)

        own = inspect.signature(command, eval_str=True).parameters.values()
        flat = [flag for each in own for flag in (shared if each.name == "settings" else [each])]
        flat.sort(key=lambda flag: flag.name in _LAST)
        call.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in flat}
        return call

    return decorate


class GroupedHelp(TyperCommand):
    """Plain help with a heading for each group of flags. Typer draws those only with rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or default, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)
