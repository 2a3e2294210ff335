import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.repositories.flux.objects import as_text
from tests.sources.conftest import git, own_logins, tree, web  # noqa: F401


@pytest.fixture
def write(tree, tools, own_logins):  # noqa: F811
    """Writes a repository in a new working directory. A file is text, bytes, a mapping, or a list of objects."""
    return lambda files: tree({name: as_text(content) for name, content in files.items()})
