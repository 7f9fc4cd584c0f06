"""The environment that children get: an allowlist, since a secret can have any name."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from typing import Literal

from lurus_server.process.programs import writable_folders

Kind = Literal["shell", "hook", "mcp"]

_KINDS: tuple[Kind, ...] = ("shell", "hook", "mcp")
_NEVER = "LURUS_API_KEY"
_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY FTP_PROXY http_proxy https_proxy all_proxy ftp_proxy"
# Like a proxy's, these addresses may hold a password.
_REGISTRIES = """
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL
    NPM_CONFIG_REGISTRY npm_config_registry YARN_REGISTRY COREPACK_NPM_REGISTRY GOPROXY
    RUSTUP_DIST_SERVER HF_ENDPOINT
"""
_SYSTEM = """
    PATH HOME USER LOGNAME SHELL TZ LANG LANGUAGE TMPDIR TMP TEMP CI SOURCE_DATE_EPOCH
    LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LOCALE_ARCHIVE
    XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_STATE_HOME XDG_CONFIG_DIRS XDG_DATA_DIRS
    NO_PROXY no_proxy SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO GIT_SSL_CAPATH CARGO_HTTP_CAINFO NIX_SSL_CERT_FILE
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL EMAIL
    GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM
"""
_TOOLCHAINS = """
    CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH
    LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH SDKROOT DEVELOPER_DIR CUDA_HOME
    MACOSX_DEPLOYMENT_TARGET HOMEBREW_PREFIX NIX_PATH NIX_CFLAGS_COMPILE NIX_LDFLAGS
    VIRTUAL_ENV PYTHONPATH PYENV_ROOT PYENV_VERSION CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE
    MAMBA_ROOT_PREFIX PIP_CONFIG_FILE PIP_TRUSTED_HOST UV_PYTHON UV_PYTHON_INSTALL_DIR
    UV_PROJECT_ENVIRONMENT UV_CONFIG_FILE UV_NATIVE_TLS UV_INSECURE_HOST UV_OFFLINE
    NODE_PATH NODE_ENV NVM_DIR NVM_BIN VOLTA_HOME FNM_DIR PNPM_HOME BUN_INSTALL
    PLAYWRIGHT_BROWSERS_PATH CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS
    GOROOT GOPATH GOFLAGS GOTOOLCHAIN GOPRIVATE GONOSUMDB GOSUMDB CGO_ENABLED
    JAVA_HOME MAVEN_HOME M2_HOME GRADLE_HOME SDKMAN_DIR ANDROID_HOME ANDROID_SDK_ROOT DOTNET_ROOT
    GEM_HOME GEM_PATH RBENV_ROOT RBENV_VERSION PERL5LIB ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR
"""
# These say how to build or run a project. They pass unless they seem to carry a password.
_HARMLESS = """
    DJANGO_SETTINGS_MODULE DJANGO_CONFIGURATION FLASK_APP FLASK_ENV FLASK_DEBUG RAILS_ENV RACK_ENV
    MIX_ENV APP_ENV ASPNETCORE_ENVIRONMENT DOTNET_ENVIRONMENT SPRING_PROFILES_ACTIVE DEBUG
    PYTHONUTF8 PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONWARNINGS
    PYTHONIOENCODING PYTEST_ADDOPTS MYPYPATH MPLBACKEND QT_QPA_PLATFORM JUPYTER_PATH
    JUPYTER_CONFIG_DIR PIP_CONSTRAINT PIP_BREAK_SYSTEM_PACKAGES PIP_ROOT_USER_ACTION UV_LINK_MODE
    UV_FROZEN UV_LOCKED UV_NO_SYNC UV_SYSTEM_PYTHON POETRY_VIRTUALENVS_IN_PROJECT
    POETRY_VIRTUALENVS_CREATE CONDARC MAMBARC CONDA_SSL_VERIFY MAMBA_SSL_VERIFY NODE_OPTIONS HUSKY
    NPM_CONFIG_USERCONFIG npm_config_cafile RUST_BACKTRACE RUST_LOG RUSTDOCFLAGS CARGO_BUILD_JOBS
    CARGO_BUILD_TARGET CARGO_INCREMENTAL CARGO_NET_OFFLINE GOOS GOARCH GOWORK GOENV GOEXPERIMENT
    GOMAXPROCS GONOPROXY CGO_CFLAGS CGO_LDFLAGS MAVEN_OPTS MAVEN_ARGS GRADLE_OPTS SBT_OPTS JAVA_OPTS
    JAVA_TOOL_OPTIONS CLASSPATH MAKEFLAGS CMAKE_GENERATOR CMAKE_BUILD_TYPE CMAKE_TOOLCHAIN_FILE
    CMAKE_BUILD_PARALLEL_LEVEL VCPKG_ROOT BUNDLE_GEMFILE BUNDLE_PATH RUBYOPT OMP_NUM_THREADS
    CUDA_VISIBLE_DEVICES
"""
_LIKE_A_PASSWORD = r"(?i)passw|secret|token|apikey|api[_.-]key|credential|://[^/ ]*@"
# Nobody misses these: they describe the user's terminal and desktop, or lurus itself.
_OF_THE_LOGIN = (
    "_", "LURUS_", "XDG_", "SSH_", "DBUS_", "TERM", "COLORTERM", "TMUX", "LS_COLORS", "LESS",
    "SHLVL", "PWD", "OLDPWD", "HOSTNAME", "PS1", "LC_", "BASH_", "MAIL",
)  # fmt: skip
_ADDRESSES = f"{_PROXIES} {_REGISTRIES}".split()
_ALLOWED = frozenset([*_ADDRESSES, *_SYSTEM.split(), *_TOOLCHAINS.split()])

# Nobody is there to page, edit or type.
_UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    # Git's prepared message stands, so `rebase --continue` works and a bare `commit` aborts.
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    # `git status` would otherwise write the index, which runs the post-index-change hook.
    "GIT_OPTIONAL_LOCKS": "0",
}
# These outrank a repository's own configuration.
_GIT_SETTINGS = {
    "core.fsmonitor": "false",
    "protocol.ext.allow": "never",
    "log.showSignature": "false",
}


def child_environment(
    kind: Kind | None, *, confined: bool = False, passed: dict[str, str] | None = None
) -> dict[str, str]:
    """Return the environment of a child. None is for our own helpers, such as git.

    Helpers and hooks run unasked, so unless they are `confined` they search for programs and
    libraries only where no command can write.
    """
    env = {name: os.environ[name] for name in os.environ if name in _ALLOWED}
    env.setdefault("PATH", os.defpath)
    env |= _UNATTENDED
    if kind:
        harmless = named_variables(_HARMLESS.split())
        env |= {k: v for k, v in harmless.items() if not re.search(_LIKE_A_PASSWORD, v)}
        env |= _passed(kind)
    if kind in (None, "hook") and not confined:
        for name in env.keys() & {"PATH", "LD_LIBRARY_PATH"}:
            env[name] = ":".join(writable_folders.exclude(env[name].split(":")))
        env["PATH"] = env["PATH"] or os.defpath  # an empty one means the current folder
        if "PYTHONPATH" in env:
            env["PYTHONPATH"] = ":".join(writable_folders.safe_python_path())
    env |= passed or {}  # first, since GIT_CONFIG_COUNT may be among them
    add_git_settings(env, _GIT_SETTINGS)
    return env


def add_git_settings(env: dict[str, str], settings: dict[str, str]) -> None:
    """Add git settings to `env`, after those that it has already."""
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    for number, (key, value) in enumerate(settings.items(), first):
        env[f"GIT_CONFIG_KEY_{number}"] = key
        env[f"GIT_CONFIG_VALUE_{number}"] = value
    env["GIT_CONFIG_COUNT"] = str(first + len(settings))


def passed_variables() -> dict[str, str]:
    """Return what children may get that is possibly secret, for masking."""
    passed = {name: value for name in _ADDRESSES if "@" in (value := os.environ.get(name, ""))}
    for kind in _KINDS:
        passed |= _passed(kind)
    return passed


def named_variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ and name != _NEVER}


def withheld_variables(passed: Collection[str]) -> list[str]:
    """Name the user's variables that commands lack, given the names that they get."""
    return sorted(n for n in os.environ if n not in passed and not n.startswith(_OF_THE_LOGIN))


def _passed(kind: Kind) -> dict[str, str]:
    names = os.environ.get(f"LURUS_{kind.upper()}_PASS_ENV", "").split(",")
    return named_variables(map(str.strip, names))
