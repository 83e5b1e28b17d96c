"""The usual credential files, which a copy or an upload of a project leaves out unless they are declared."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

_NAMES = [
    "*.env",
    ".env[._-]*",
    ".envrc",
    ".flaskenv",
    ".dev.vars",
    ".pgpass",
    ".my.cnf",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".git-credentials",
    ".htpasswd",
    ".s3cfg",
    ".boto",
    ".docker",
    ".dockercfg",
    ".kube",
    "kubeconfig",
    ".gnupg",
    ".azure",
    ".vault-token",
    ".secret",
    ".secrets*",
    "credentials",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.keystore",
    "*.ppk",
    "*.tfvars",
    "*.tfstate",
    "*.tfstate.backup",
    "token.json",
    "client_secret*.json",
    "local.settings.json",
    "master.key",
]
_SETTINGS = (".toml", ".yaml", ".yml", ".json", ".ini", ".cfg", ".conf", ".properties")
_MAY_HOLD_A_KEY = ("", ".pem", ".key", ".crt", ".p8", ".asc", ".json")
_LARGEST_KEY = 32 << 10


def is_credential(path: str) -> bool:
    name = os.path.basename(path).lower()
    stem, suffix = os.path.splitext(name)
    if name.endswith((".example", ".sample", ".template")) or os.path.exists(f"{path}/__init__.py"):
        return False
    if suffix in _SETTINGS and {"secret", "secrets", "credentials"} & set(stem.split(".")):
        return "example" not in stem
    if any(fnmatchcase(name, pattern) for pattern in _NAMES):
        return not (name == "credentials" and any(Path(path).glob("*.py")))
    # A certificate is public, and often has the same suffix as a key.
    may_hold_a_key = (
        suffix in _MAY_HOLD_A_KEY and os.path.isfile(path) and os.path.getsize(path) < _LARGEST_KEY
    )
    return may_hold_a_key and b"PRIVATE KEY" in Path(path).read_bytes()
