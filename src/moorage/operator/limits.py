"""How much one Install's source may take. Tenants share one process, so these are below the command line's."""

from moorage.errors import InputError
from moorage.sources.limits import MIB

FILE_BYTES = 16 * MIB
REPOSITORY_BYTES = 128 * MIB
REPOSITORY_FILES = 50_000
REDIRECTS = 5
FETCH_SECONDS = 60.0
RENDER_SECONDS = 30.0


def too_large(what: str, limit: int) -> InputError:
    return InputError(f"{what} is larger than the limit of {limit // MIB} MiB")
