"""The variables that lead a command to the proxy, and to the stand-ins for credentials."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from lurus_server.process.environment import add_git_settings

PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_STAND_INS = os.path.join(os.path.dirname(__file__), "stand_ins")


def lead_to_proxy(env: dict[str, str], port: int, *, for_loopback: bool) -> None:
    url = f"http://127.0.0.1:{port}"
    for name in PROXIES:
        env[name] = env[name.upper()] = url
    env["no_proxy"] = env["NO_PROXY"] = "" if for_loopback else "localhost,127.0.0.1,::1"
    # These ignore the usual variables: Node's fetch, Yarn 2 and later, and Java.
    env |= {"NODE_USE_ENV_PROXY": "1", "YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    java = [f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")]
    java.append("-Daether.connector.http.useSystemProperties=true")
    for name in ("MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS"):
        env[name] = " ".join([env.get(name, ""), *java]).lstrip()
    if sys.platform == "darwin":
        # Java would connect to ::ffff:127.0.0.1, which sandbox-exec does not take for loopback.
        options = f"-Djava.net.preferIPv4Stack=true {env.get('JAVA_TOOL_OPTIONS', '')}"
        env["JAVA_TOOL_OPTIONS"] = options.rstrip()


def lead_to_stand_ins(env: dict[str, str], address: str, home: Path) -> None:
    """Put a stand-in in the place of each program for which the user may have a credential."""
    env |= {"LURUS_CREDENTIALS": address, "LURUS_PYTHON": sys.executable}
    add_git_settings(env, {"credential.helper": ""})  # the user's own cannot read their stores
    settings = {"credential.helper": "!" + shlex.quote(f"{_STAND_INS}/git-credential")}
    if "GNUPGHOME" in os.environ or os.path.isdir(f"{home}/.gnupg"):
        settings["gpg.openpgp.program"] = f"{_STAND_INS}/gpg"
    if "SSH_AUTH_SOCK" in os.environ or os.path.isdir(f"{home}/.ssh"):
        settings["gpg.ssh.program"] = f"{_STAND_INS}/ssh-keygen"
        env |= {"GIT_SSH_COMMAND": shlex.quote(f"{_STAND_INS}/ssh")}
    add_git_settings(env, settings)
    if any(os.path.isfile(f"{folder}/gh") for folder in os.get_exec_path()):
        env["PATH"] = f"{_STAND_INS}/path:{env['PATH']}"
