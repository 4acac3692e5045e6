"""The dialogs that stop Claude Code before its first hook. Only the screen shows them."""

import re

TRUST = "trust"
_YES = "yes,(itrustthis|addit)"  # for its folder, and for each further repository of the workspace
_BAD_RULE = re.compile(r'Invalid permission rule (".*?") was skipped: (.*?)\.? (?:[└├]|The values listed)')
_BLOCKING = {
    "choosethetextstyle": "Claude Code has not been set up for this user; run `claude` once and answer its questions",
    "selectloginmethod": "Claude Code is not logged in; run `claude auth login`",
    "unabletoconnect": "Claude Code has not been set up and cannot reach its service; run `claude` once to see why",
    "detectedacustomapikey": "Claude Code asks whether to use ANTHROPIC_API_KEY; run `claude` once and answer, "
    "or set ANTHROPIC_AUTH_TOKEN in its place",
    "bypasspermissionsmode": "Claude Code asks to confirm bypassPermissions; run it once in that mode and answer",
    "settingserror": "Claude Code cannot read its settings; run `claude doctor` and mend the file that it names",
    "settingswarning": "Claude Code objects to its settings; run `claude doctor` and mend the file that it names",
}


def recognise(screen: str) -> str | None:
    """`TRUST`, or what to tell the user about another dialog."""
    squeezed = _squeeze(screen)
    if re.search(_YES, squeezed):
        return TRUST
    if bad := _BAD_RULE.search(" ".join(screen.split())):
        return (
            f"Claude Code cannot use the permission rule {bad[1]} ({bad[2]}); "
            "mend it in the project's .claude/settings.json or settings.local.json, or in your own Claude settings"
        )
    return next((advice for marker, advice in _BLOCKING.items() if marker in squeezed), None)


def trust_is_selected(screen: str) -> bool:
    return bool(re.search(rf"❯(\d\.)?{_YES}", _squeeze(screen)))


def is_same(screen: str, other: str) -> bool:
    """Whether two screens show one dialog, whatever is selected in it."""
    return _squeeze(screen).replace("❯", "") == _squeeze(other).replace("❯", "")


def _squeeze(screen: str) -> str:
    return "".join(screen.lower().split())
