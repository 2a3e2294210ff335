"""The kubeconfig format, and kubectl's rules for finding and merging its files."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml
from msgspec.structs import replace

from moorage.errors import InputError

S = TypeVar("S", bound="Section")


class Section(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # the fields hold credentials


class Extension(Section, frozen=True):
    name: str = ""
    extension: Any = None


class Endpoint(Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Section, frozen=True):
    name: str
    value: str = ""


class Plugin(Section, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(Section, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(Section, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class Context(Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Section, frozen=True):
    name: str = ""
    cluster: Endpoint = Endpoint()
    user: User = User()
    context: Context = Context()


class _File(Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass
class Kubeconfig:
    """The merged kubeconfig files, with absolute paths."""

    place: str
    current_context: str = ""
    clusters: dict[str, Endpoint] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)


def load_kubeconfig(explicit: str | Path | None) -> Kubeconfig:
    """Load the named file, else those in KUBECONFIG, else ~/.kube/config. The first file to define a name wins."""
    if explicit:
        paths = [Path(explicit).expanduser()]
    else:
        listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
        paths = listed or [Path("~/.kube/config").expanduser()]
    merged = Kubeconfig(place=", ".join(map(str, paths)))
    for path in paths:
        file, folder = _read(path, required=bool(explicit)), path.absolute().parent
        merged.current_context = merged.current_context or file.current_context
        for entry in file.clusters:
            merged.clusters.setdefault(entry.name, _with_absolute_paths(entry.cluster, folder, "certificate_authority"))
        for entry in file.users:
            merged.users.setdefault(entry.name, _user_with_absolute_paths(entry.user, folder))
        for entry in file.contexts:
            merged.contexts.setdefault(entry.name, entry.context)
    return merged


class Loader(yaml.CSafeLoader):
    """Reads YAML as Go does: a null is the same as an absent field, and a date is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}


Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read(path: Path, *, required: bool) -> _File:
    # No error is chained or quoted whole: a parser's own message shows the line, which may hold a credential.
    try:
        return msgspec.convert(yaml.load(path.read_bytes(), Loader) or {}, _File)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not required:
            return _File()
        raise InputError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a valid kubeconfig: {error}") from None
    except (yaml.scanner.ScannerError, yaml.parser.ParserError) as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: the kubeconfig is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError):
        raise InputError(f"{path} is not a valid kubeconfig: it must be one plain YAML document") from None


def _with_absolute_paths(section: S, folder: Path, *paths: str) -> S:
    """The section with the paths in these fields made absolute."""
    return replace(section, **{name: str(folder / path) for name in paths if (path := getattr(section, name))})


def _user_with_absolute_paths(user: User, folder: Path) -> User:
    if user.exec and os.sep in user.exec.command:  # a bare name is looked up on PATH
        user = replace(user, exec=_with_absolute_paths(user.exec, folder, "command"))
    return _with_absolute_paths(user, folder, "client_certificate", "client_key", "token_file")
