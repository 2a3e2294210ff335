"""The body of a notification, as plain JSON or in the form that a chat service takes.

A condition's message can quote a repository's files or a pod's log, so each form keeps it from becoming a mention or
markup. It is cut to 1,024 bytes, which fits every service's limit. The lowest of those is Discord's 2,000 characters.
"""

import html
import re

from moorage.health.codec import cut
from moorage.manifest.definition import Json
from moorage.operator.install import Format, Install
from moorage.operator.status import Condition

_ZERO_WIDTH_SPACE = "\u200b"
_SUPPRESS_EMBEDS = 1 << 2  # Discord's flag against previews of links
# Teams is absent, since its URLs look like those of any other Power Automate flow.
_WEBHOOKS: dict[Format, str] = {
    "slack": r"https://hooks\.slack(-gov)?\.com/services/.*",
    "discord": r"https://(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/\d+/[\w-]+/?(\?.*)?",
    "googlechat": r"https://chat\.googleapis\.com/.*",
}


def format_of(url: str) -> Format:
    """Returns the format for a webhook whose entry names none."""
    return next((name for name, pattern in _WEBHOOKS.items() if re.fullmatch(pattern, url)), "json")


def body_of(install: Install, condition: Condition, form: Format) -> Json:
    commit, message = install.status.attempted_commit, cut(condition.message)
    at = f" at {commit}" if commit else ""
    headline = f"Install {install.key} is {condition.state}{at}:"
    match form:
        case "slack":
            # Slack mentions nobody for a bare @channel, but servers that take its format do.
            text = re.sub(r"(?<!\w)@", f"@{_ZERO_WIDTH_SPACE}", html.escape(f"{headline} {message}", quote=False))
            return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        case "teams":
            # Unlike a TextBlock, a TextRun is not read as Markdown. A mention would need an entity in the card.
            runs = [{"type": "TextRun", "text": headline, "weight": "bolder"}, {"type": "TextRun", "text": message}]
            blocks = [{"type": "RichTextBlock", "inlines": [run]} for run in runs]
            card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
            attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
            return {"type": "message", "attachments": [attachment]}
        case "discord":
            content = f"{headline}\n{_code_block(message)}"
            return {"content": content, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}
        case "googlechat":
            # Google Chat has no escape for the < that begins a mention or a link.
            block = _code_block(message.replace("<", f"<{_ZERO_WIDTH_SPACE}"))
            return {"text": f"{headline}\n{block}"}
        case "json":
            return {
                "text": f"{headline} {message}",
                "install": install.key.name,
                "namespace": install.key.namespace,
                "state": condition.state,
                "reason": condition.reason,
                "commit": commit,
            }


def _code_block(text: str) -> str:
    """Returns a code block that the text cannot end, since its backticks become apostrophes."""
    return "```\n" + text.replace("`", "'") + "\n```"
