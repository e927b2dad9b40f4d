"""Recognising files that hold keys and passwords, by their names and by their text."""

import json
import re
from pathlib import PurePath

from pathspec import GitIgnoreSpec

from ..documents import Document

_SETTINGS = ("json", "yaml", "yml", "toml", "ini", "cfg", "conf", "config", "properties", "xml", "env")
_TABLES = ("csv", "tsv", "xlsx", "ods")
# Binary key stores, .pem and .key are missing because no loader reads them.
_FILES = GitIgnoreSpec.from_lines(
    [
        *(f"id_{kind}*" for kind in ("rsa", "dsa", "ecdsa", "ed25519")),
        *("*.env", ".env.*", "*.env.*", ".envrc", "*.secret", "*.secrets", "*.token"),
        *("credentials", "secrets", "secret", "token", "kubeconfig", "*.kubeconfig", "shadow"),
        *(f"*{stem}.{end}" for stem in ("credentials", "secret", "secrets") for end in _SETTINGS),
        *(f"{stem}.{end}" for stem in ("credentials", "secrets", "passwords") for end in ("txt", *_TABLES)),
        *("*service[-_]account*.json", "client_secret*.json", "token.json", "*accesskeys.csv"),
        *("*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", "wp-config.php"),
        *("*key*.asc", "*.gpg", "*.pgp", "*.ppk", "*.p8", "*.ovpn"),
        *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", "*.htpasswd", ".git-credentials", ".*_history"),
        *("!*.pub", "!*.example", "!*.sample", "!*.template", "!*.md"),
    ]
)
_FOLDERS = {".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", "secrets", ".secrets"}

# Each pattern's group is the part that a manual would replace with a placeholder.
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----(?s:.){0,300}?([A-Za-z0-9+/]{40})"
    r"|PuTTY-User-Key-File-\d: (\S+)|AGE-SECRET-KEY-(1[0-9A-Z]{58})"
)
_TOKEN = re.compile(
    r"(?<![\w+/-])(?:(?:AKIA|ASIA)([A-Z2-7]{16})\b"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[rs]k_live_|sk-|AIza|hf_|npm_|pypi-|SG\.)"
    r"(?=[\w-]*[A-Z])(?=[\w-]*[\dA-Z][a-z]*[\dA-Z])((?=[\w-]*[A-Za-z\d]{14})[\w-]{20,}))"
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,64}:((?=[^\s/@]{0,128}\d)[^\s/@]{6,128})@\w")
_ASSIGNMENT = re.compile(
    r"""(password|passwd|passphrase|secret|token|(?:api|access|secret|private|account)[_-]?key|key-data)"""
    r"""["']?[ \t]*[:=>][ \t]*["']?([^\s"',;<]{6,})""",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{16})[\w+/=-]{20,}")
_PLACEHOLDER = re.compile(
    r"(?i)example|sample|dummy|change_?-?me|your|placeholder|passw|redacted|xxxx|\*\*\*|\.\.\.|^[$%{<\[(!]"
)


def has_secret_name(name: str, is_folder: bool) -> bool:
    return name.lower() in _FOLDERS if is_folder else _FILES.match_file(name.lower())


def _is_password(name: str, value: str, is_settings: bool) -> bool:
    """Prose and code speak of passwords all the time, so there only a long random one counts."""
    if _PLACEHOLDER.search(value):
        return False
    if _RANDOM.fullmatch(value):
        return True
    return is_settings and (name.isupper() or any(map(str.isdigit, value)))


def secret_in(document: Document, path: str) -> str | None:
    """The kind of the first secret among all that would be stored: text, titles and metadata."""
    fields = [document.title, document.metadata, *((part.title, part.metadata) for part in document.sections)]
    text = "\n".join([*document.pages.values(), json.dumps(fields, default=str)])
    kinds = {"a private key": _PRIVATE_KEY, "an access token": _TOKEN, "a password": _URL_PASSWORD}
    for kind, pattern in kinds.items():
        if any(not _PLACEHOLDER.search("".join(found.groups(""))) for found in pattern.finditer(text)):
            return kind
    file = PurePath(path)
    # Without an ending, "config" holds settings and "README" does not.
    is_settings = file.suffix.lower()[1:] in (*_SETTINGS, *_TABLES) or (
        not file.suffix and file.name.islower()
    )
    if any(_is_password(found[1], found[2], is_settings) for found in _ASSIGNMENT.finditer(text)):
        return "a password or key"
    return None
