"""Times moorage beside kubectl and helmfile, and kapp and flux-local if on PATH. Each cluster is a fresh sandbox."""

import argparse
import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import moorage
from benchmarks import operator_scale, suites, tools
from benchmarks.suites import Setup
from moorage.sandbox import programs

SUITES = suites.SUITES | {"installs": operator_scale.installs}  # it is long, so it runs only when named


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "".join(f"  {name:<10}{suite.__doc__}\n" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all but installs; only compare when a bundle is given")
    add("--bundle", type=Path, metavar="PATH", help="a YAML file, or a folder of them, for compare")
    add("--rtt", type=float, default=30, metavar="MS", help="the round-trip time to the API server (default: 30)")
    add("--tool", action="append", choices=tools.available(), help="repeats (default: all of these)")
    add("--pause", type=float, default=1, metavar="SECONDS", help="between kubectl's passes (default: 1)")
    add("--scale", type=float, default=1, metavar="FACTOR", help="of every generated size, such as 0.1")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"no suite is called {min(unknown)}; choose from {', '.join(SUITES)}")
    if arguments.bundle and not bundle_files(arguments.bundle):
        parser.error(f"found no YAML at {arguments.bundle}")
    return arguments


def bundle_files(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted([*path.rglob("*.yaml"), *path.rglob("*.yml")])


def main() -> None:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    print(
        f"moorage {moorage.__version__}, Python {platform.python_version()}, Kubernetes {programs.default_version()}, "
        f"{os.cpu_count()} cores, {arguments.rtt:g} ms round trip. The node is simulated."
    )
    files = bundle_files(arguments.bundle) if arguments.bundle else []
    with TemporaryDirectory() as folder:
        setup = Setup(
            tools=[tools.tool(name, pause=arguments.pause) for name in arguments.tool or tools.available()],
            round_trip=arguments.rtt / 1000,
            bundle="\n---\n".join(file.read_text(encoding="utf-8-sig") for file in files),
            scale=arguments.scale,
            folder=Path(folder),
        )
        for name in arguments.suites or (["compare"] if files else suites.SUITES):
            print(f"\n{name}: {SUITES[name].__doc__}")
            SUITES[name](setup)


main()
