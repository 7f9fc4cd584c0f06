"""Which files hold secrets, and which decide what lurus or git will run."""

from __future__ import annotations

import os
import re

from lurus_server.core.fingerprints import digest_at

# Relative to the user's home. The sandbox hides these, so none may be needed by a build.
CREDENTIAL_STORES = (
    ".ssh", ".gnupg", ".netrc", ".authinfo", ".authinfo.gpg", ".password-store", ".pki",
    ".git-credentials", ".config/git/credentials", ".git-credential-cache", ".cache/git/credential",
    ".config/gh", ".config/hub", ".config/glab-cli",
    # Clouds and clusters.
    ".aws", ".azure", ".config/gcloud", ".boto", ".s3cfg", ".oci", ".config/doctl", ".kube",
    ".docker/config.json", ".config/containers/auth.json", ".config/rclone", ".fly", ".wrangler",
    ".vault-token", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json",
    ".config/sops", ".config/op", ".databrickscfg",
    # Databases, and publishing to registries.
    ".pgpass", ".my.cnf", ".mylogin.cnf", ".pypirc", ".gem/credentials", ".cargo/credentials",
    ".cargo/credentials.toml", ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    ".huggingface/token", ".kaggle",
    # Coding agents. Their folders also hold skills, which stay readable.
    ".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".pi/agent/auth.json",
    ".gemini/oauth_creds.json", ".gemini/.env", ".qwen/oauth_creds.json", ".aider.conf.yml",
    ".config/lurus/credentials.json", "Library/Application Support/lurus/credentials.json",
    ".local/share/opencode/auth.json", ".config/github-copilot",
    # Key rings, browsers, and the shell histories that keys get pasted into.
    ".local/share/keyrings", ".local/share/kwalletd", ".local/share/python_keyring", ".mozilla",
    ".config/google-chrome", ".config/chromium", "Library/Keychains", "Library/Cookies",
    "Library/Application Support/Google/Chrome", "Library/Application Support/Firefox",
    ".bash_history", ".zsh_history", ".local/share/fish/fish_history",
)  # fmt: skip

# Relative to the user's home. They may hold a token, but installs need them to find a private
# registry, so the sandbox leaves them readable and only naming one is `secret`.
REGISTRY_SETTINGS = (
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".m2/settings.xml",
    ".gradle/gradle.properties", ".bundle/config", ".composer/auth.json",
    ".config/composer/auth.json", ".config/pypoetry/auth.toml", ".nuget/NuGet/NuGet.Config",
)  # fmt: skip

# Relative to the project or the home. The policy lets the model read the user's own.
SKILL_FOLDERS = (".agents/skills", ".claude/skills")

# Relative to the project.
CONFIGURATION = (
    ".lurus/settings.json", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json",
)  # fmt: skip
PROTECTED = (".lurus", *CONFIGURATION[1:])
_MAX_CONFIGURATION_BYTES = 16 << 20  # a larger file is never used

# Variables that move a folder of the home, with the stores in it.
_MOVABLE = {
    "XDG_CONFIG_HOME": ".config/",
    "XDG_DATA_HOME": ".local/share/",
    "XDG_CACHE_HOME": ".cache/",
    "CARGO_HOME": ".cargo/",
}
_TEMPLATE_MARKS = frozenset(
    {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema", "j2"}
)
_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".rs", ".rb", ".md")
_SECRET_NAMES = frozenset({
    ".netrc", "_netrc", ".git-credentials", ".pgpass", ".pypirc", ".htpasswd", ".vault-token",
    ".vault_pass", "credentials.json", ".credentials.json", "service-account.json",
    "service_account.json", "secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml",
    ".secrets", "terraform.tfstate", "terraform.tfstate.backup",
})  # fmt: skip
_KEY_SUFFIXES = (".key", ".p12", ".pfx", ".p8", ".jks", ".keystore", ".ppk", ".kdbx")
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_FIXTURE_MARKS = {"test", "tests", "testing", "testdata", "fixtures", "ci", "e2e", "development"}
_PUBLIC_MARKS = ("pub", "cert", "chain", "bundle", "crt", "csr", "dhparam")


def credential_stores(home: str) -> list[str]:
    """Return `CREDENTIAL_STORES` as absolute paths, and where variables have moved them."""
    paths = [f"{home}/{name}" for name in CREDENTIAL_STORES]
    for variable, usual in _MOVABLE.items():
        if os.path.isabs(moved := os.environ.get(variable, "")):
            names = [name for name in CREDENTIAL_STORES if name.startswith(usual)]
            paths += [os.path.join(moved, name.removeprefix(usual)) for name in names]
    return paths


def configuration_digests(root: os.PathLike[str]) -> dict[str, str]:
    """Return a digest of each of a project's configuration files, or "" if there is none."""
    return {
        name: digest_at(os.path.join(root, name), _MAX_CONFIGURATION_BYTES)
        for name in CONFIGURATION
    }


def is_env_file(name: str) -> bool:
    """Tell whether a name is like `.env`, `.env.local` or `prod.env`.

    `.env.example` and `env.py` are not.
    """
    name = name.lower()
    if not (name.startswith((".env.", ".env-", ".env_", ".envrc")) or name.endswith(".env")):
        return name in (".dev.vars", ".env~")
    parts = name.replace("-", ".").replace("_", ".").split(".")
    return _TEMPLATE_MARKS.isdisjoint(parts) and not name.endswith(_SOURCE_SUFFIXES)


def is_test_data(path: str) -> bool:
    """Tell whether a project's file is named as test data, like `.env.test`."""
    words = re.split(r"[/._-]", path.lower())
    return not _FIXTURE_MARKS.isdisjoint(words) and "local" not in words


def is_secret_name(name: str) -> bool:
    """Tell whether a file of this name holds secrets, wherever it lies."""
    name = name.lower()
    if name in _SECRET_NAMES or is_env_file(name):
        return True
    if name.endswith((".pem", *_KEY_SUFFIXES)):
        public = name == "ca.pem" or any(mark in name for mark in _PUBLIC_MARKS)
        return not public or "priv" in name or ("key" in name and "pub" not in name)
    if name.startswith(_SSH_KEYS):
        return not name.endswith((".pub", *_SOURCE_SUFFIXES))
    return name.startswith("client_secret") and name.endswith(".json")
