"""Charts that render the same every time, so that two versions of them can be compared.

Each generator gives a stand-in of the right form, made from the place of the call and its arguments. So a real change
in the same string, in a checksum of it, or in the arguments still shows. A stand-in must never be deployed.
"""

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import replace

from moorage.sources.fetch.chart_archive import CRDS, TEMPLATES, ChartArchive
from moorage.sources.fetch.snapshot import StandIns
from moorage.sources.render.helm.rewriting import may_generate, rewritten, rewritten_argument

_ACTION = re.compile(r"\{\{(?:[^{}]|[{}](?![{}]))*+\}\}")
_DIGEST = "{{ $digest := toJson . | sha256sum }}"
_TEXT = "repeat (div (index . 1) 64 | add1 | int) {} | trunc (index . 1 | int)"
_LETTERS = _TEXT.format('(regexReplaceAll "[0-9]" $digest "x")')
_PEM = 'printf "-----BEGIN {0}-----\\n%s\\n-----END {0}-----\\n" $digest'
_KEY = _PEM.format("PRIVATE KEY")
_PAIR = f'dict "Cert" ({_PEM.format("CERTIFICATE")}) "Key" ({_KEY}) | toJson'
_BCRYPT = 'print "$2a$10$" (trunc 53 $digest)'
# In each template, the dot is a list of the call's place and its arguments.
_STAND_INS = {
    **dict.fromkeys(("randAlphaNum", "randAlpha", "randAscii"), _LETTERS),
    **dict.fromkeys(("genCA", "genSelfSignedCert", "genSignedCert"), _PAIR),
    **dict.fromkeys(("genCAWithKey", "genSelfSignedCertWithKey", "genSignedCertWithKey"), _PAIR),
    "randNumeric": _TEXT.format('(regexReplaceAll "[a-f0]" $digest "7")'),
    "randBytes": f"{_LETTERS} | b64enc",
    "randInt": "sub (index . 2) (index . 1) | mod (adler32sum $digest) | add (index . 1)",
    "uuidv4": 'regexReplaceAll "^(.{8})(.{4})(.{3})(.{3})(.{12}).*" $digest "${1}-${2}-4${3}-a${4}-${5}"',
    "now": '"2030-11-23T14:35:46.123456789Z"',
    "shuffle": "index . 1",
    "bcrypt": _BCRYPT,
    "htpasswd": f'print (index . 1) ":" ({_BCRYPT})',
    "encryptAES": "b64enc $digest",
    "genPrivateKey": _KEY,
}


def with_stand_ins(archive: ChartArchive, values: Iterable[bytes], stand_ins: StandIns | None) -> ChartArchive:
    """Rewrites the templates, and the actions in values and other files, which the chart may pass to `tpl`."""
    if stand_ins is None:
        return archive
    chart = archive.files
    data = [text for path, text in chart.items() if not (TEMPLATES.match(path) or CRDS.match(path))]
    data += values
    if not may_generate([*data, *(text for path, text in chart.items() if TEMPLATES.match(path))]):
        return archive
    actions = {each for text in data for each in _ACTION.findall(text.decode(errors="replace"))}
    replacements = "".join(
        f" | replace {_quoted(action)} {_quoted(rewritten_argument(action, 'tpl')[0])}"
        for action in sorted(actions)
        if may_generate([action.encode()])
    )
    bodies = {"tpl": f"tpl (index . 1{replacements}) (index . 2)"}
    bodies |= {name: f'{body} | toString | include "moorage.given"' for name, body in _STAND_INS.items()}
    pairs = " ".join(f'(b64dec "{_encoded(text)}")' for pair in stand_ins for text in pair)
    bodies["given"] = f"get (dict {pairs}) . | default ."
    templates = (
        f'{{{{ define "moorage.{name}" }}}}{_DIGEST if name in _STAND_INS else ""}{{{{ {body} }}}}{{{{ end }}}}'
        for name, body in bodies.items()
    )
    top = next(iter(chart)).partition("/")[0]
    helpers = {f"{top}/templates/_moorage.tpl": "".join(templates).encode()}
    return replace(archive, files={**rewritten(chart).files, **helpers})


def _encoded(text: str) -> str:
    """A value is written in base64, so that none of its characters can end the action that holds it."""
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
