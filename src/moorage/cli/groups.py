"""Commands that take their flags in groups. Typer itself only knows flat signatures."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

from typer.core import TyperCommand


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Let each parameter that is a dataclass stand for its fields, which are declared like Typer parameters."""
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        group = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            members = inspect.signature(group).parameters
            groups[parameter.name] = group, list(members)
            flat += members.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def call(**values: Any) -> None:
        built = {name: group(*map(values.pop, members)) for name, (group, members) in groups.items()}
        command(**built, **values)

    call.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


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
