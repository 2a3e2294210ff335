"""Writes the tables of docs/commands.md from the CLI's own definitions: python -m tests.cli.commands_page"""

import re
from collections import defaultdict

import typer

from moorage.cli.app import command_line
from tests.library.manual import ROOT

PAGE = ROOT / "docs/commands.md"
GENERATED = re.compile(r"(?<=commands_page -->\n).*(?=<!-- End of the generated part -->)", re.DOTALL)


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def row(*cells):
    return f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in cells)} |"


def tables():
    lines = ["", "| Command | What it does |", "|---|---|"]
    flags = defaultdict(lambda: defaultdict(list))  # heading → a flag's usage and help → the commands that take it
    for name, command in commands(typer.main.get_command(command_line())):
        usage = [name]
        for each in command.params:
            if each.param_type_name == "argument":
                usage.append(each.metavar if each.required or "[" in each.metavar else f"[{each.metavar}]")
            elif name != "diff":  # it has the flags of plan
                spelling = f"{', '.join([*each.opts, *each.secondary_opts])} {each.metavar or ''}".strip()
                flags[each.rich_help_panel or "Options"][spelling, each.help].append(name)
        description = command.short_help or command.help.partition("\b")[0]
        lines.append(row(f"`{' '.join(usage)}`".replace("|", " or "), description))
    lines += ["", "## Flags"]
    for heading, section in flags.items():
        lines += ["", f"### {heading}", "", "| Flag | Meaning | Commands |", "|---|---|---|"]
        previous = None
        for (spelling, text), names in section.items():
            lines.append(row(f"`{spelling}`", text, "as above" if names == previous else ", ".join(names)))
            previous = names
    return "\n".join([*lines, "", ""])


def current_page():
    return GENERATED.sub(lambda _: tables(), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
