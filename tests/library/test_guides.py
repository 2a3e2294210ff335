"""Each guide runs as a reader would follow it: its `sh` blocks in order, in one shell, starting in an empty folder.

A command must succeed, unless its line ends with `# exits with N`. A `text` block shows what the `sh` block above it
prints. It may leave lines out, `…` stands for any text, and durations may differ.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.sandbox import programs
from tests.library.manual import ROOT

GUIDES = ["first-deploy.md", "platform.md", "from-helm.md", "troubleshooting.md", "preview.md", "bootstrap.md"]
BLOCK = re.compile(r"^```(sh|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXPECTED_EXIT = re.compile(r"^(.+?) +# exits with (\d+)$", re.MULTILINE)
# The tests' own sandbox stands in for the reader's, which would take longer to start than the guide takes to run.
SANDBOX_COMMAND = re.compile(r"^.*\bmoorage sandbox .*$", re.MULTILINE)
SEPARATOR = "--- the next block ---"


def follow(page, folder, env):
    """Runs the page's commands, and returns the lines that it shows and they did not print, with what they printed."""
    script, shown = "", []
    for language, block in BLOCK.findall(page):
        if language == "sh":
            commands = EXPECTED_EXIT.sub(r"code=0; \1 || code=$?; test $code = \2", SANDBOX_COMMAND.sub("", block))
            script += f"{commands}echo '{SEPARATOR}'\n"
            shown.append([])
        else:
            shown[-1] += filter(str.strip, block.splitlines())
    shell = ["bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}"]
    ran = subprocess.run(shell, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    assert ran.returncode == 0, ran.stdout
    printed = zip(shown, ran.stdout.split(SEPARATOR), strict=False)
    return [line for lines, output in printed for line in lines if not is_printed(line, output)], ran.stdout


def is_printed(line, output):
    def plain(text):
        return " ".join(re.sub(r"\b[\d.]+ m?s\b", "TIME", text).split())

    return re.search(".*".join(map(re.escape, plain(line).split("…"))), plain(output))


@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_works_word_for_word(name, sandbox, tools, tmp_path):
    page = (ROOT / "docs/guides" / name).read_text(encoding="utf-8")
    path = [Path(sys.executable).parent, tools]
    if "helmfile build" in page:
        path.append(programs.fetch("helmfile", "helmfile"))
    if "flux install" in page:
        path.append(programs.fetch("flux-2.8", "flux=2.8"))
    env = sandbox.env | {"PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]), "HOME": str(tmp_path)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of some forty commands would compile moorage again
    missing, output = follow(page, tmp_path, env)
    assert missing == [], output


def test_a_wrong_exit_code_or_output_is_noticed(tmp_path):
    page = "```sh\necho web-1 took 2.5 s\nfalse  # exits with 1\n```\n```text\nweb-… took 1 s\nlater\n```\n"
    assert follow(page + "```sh\necho later\n```\n", tmp_path, None)[0] == ["later"]
    for command in "false", "true  # exits with 1":
        with pytest.raises(AssertionError):
            follow(f"```sh\n{command}\n```\n", tmp_path, None)
