"""What is known of common programs. One that is not listed is an ordinary `command`.

Keys and values list names with spaces between them.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from lurus_protocol.common import Category
    from lurus_server.policy.findings import Use

_T = TypeVar("_T")


def _each(table: dict[str, _T]) -> dict[str, _T]:
    return {name: row for names, row in table.items() for name in names.split()}


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Synopsis(NamedTuple):
    """The description of a program that does nothing beyond what these fields say."""

    operands: Use | Literal["text"]
    text: str = ""  # options whose value is no file
    reads: str = ""  # options whose value is a file to read
    writes: str = ""  # options whose value is a file to write
    acts: str = ""  # options with which it runs a program or changes something
    script: str = ""  # the first operand is a pattern or script, unless one of these gives it
    recursive: str = ""  # options with which it descends into folders
    here: bool = False  # without operands it works on the current folder
    recodes: bool = False  # it prints files in a form in which masking would miss a secret


_GREP_TEXT = (
    "-e --regexp -m --max-count -A -B -C --after-context --before-context --context -d -D "
    "--include --exclude --exclude-dir --label"
)
_RG_TEXT = (
    "-e --regexp -m --max-count -A -B -C --after-context --before-context --context -g --glob "
    "--iglob -t --type -T --type-not --type-add -r --replace -d --max-depth -M --max-columns -j "
    "-E --encoding --color --colors --sort --sortr --max-filesize --pre --pre-glob"
)
USAGES = _each({
    "echo printf true false : pwd whoami id groups uname arch nproc uptime seq sleep yes expr tr "
    "basename dirname which whereis type printenv locale getconf tty free wait exit return "
    "set unset umask ulimit clear cal sw_vers lscpu df":
        Synopsis("text"),
    "date": Synopsis("text", text="-d --date -r -I", reads="-f --file", acts="-s --set"),
    "cat tac nl wc comm paste join column expand unexpand fmt strings cksum md5 md5sum sha1sum "
    "sha256sum sha512sum shasum b2sum zcat": Synopsis("read", acts="--files0-from"),
    "head tail": Synopsis("read", text="-n -c --lines --bytes"),
    "base64 base32": Synopsis("read", text="-w", writes="-o --output", recodes=True),
    "od hexdump rev fold cmp": Synopsis("read", text="-A -t -N -j -e -n -w", recodes=True),
    "xxd": Synopsis("read", text="-l -s -c -g", recodes=True),
    "uniq": Synopsis("read", text="-f -s -w"),
    "cut": Synopsis("read", text="-d -f -c -b --delimiter --fields", recodes=True),
    "sort": Synopsis("read", text="-t -k -S", writes="-o --output -T",
                     acts="--compress-program --files0-from"),
    "shuf": Synopsis("read", text="-n -i", writes="-o --output"),
    "iconv": Synopsis("read", text="-f -t", writes="-o --output", recodes=True),
    "diff": Synopsis("search", text="-U -x --exclude -I --label",
                     reads="--from-file --to-file -X"),
    "file": Synopsis("list", reads="-f --files-from -m", acts="-C --compile"),
    "grep egrep fgrep": Synopsis(
        "read", text=_GREP_TEXT, reads="-f --file --exclude-from", script="-e --regexp -f --file",
        recursive="-r -R --recursive --dereference-recursive -d --directories",
        acts="-R --dereference-recursive"),
    "rg": Synopsis(
        "search", text=_RG_TEXT, reads="-f --file --ignore-file", here=True,
        script="-e --regexp -f --file --files --type-list",
        acts="--pre --hostname-bin -L --follow"),
    "jq": Synopsis("read", text="--indent", reads="-f --from-file", script="-f --from-file"),
    "sed": Synopsis("read", text="-e --expression -l", reads="-f --file", acts="-f --file",
                    script="-e --expression -f --file"),
    "awk gawk mawk": Synopsis("read", text="-F -v -e", reads="-f --file", script="-f --file -e",
                              acts="-f --file -i --include -l --load -E --exec -o -p -d -D -W "
                                   "--source --dump-variables --profile --pretty-print --debug"),
    "ls": Synopsis("list", text="-I --ignore --hide -w", here=True),
    "du": Synopsis("list", text="-d --max-depth --exclude -B -t", reads="--files0-from -X",
                   here=True),
    "tree": Synopsis("list", text="-L -I -P", writes="-o", acts="-R", here=True),
    "stat": Synopsis("list", text="-c --format --printf"),
    "realpath readlink": Synopsis("list"),
    "mkdir": Synopsis("write", text="-m --mode"),
    "touch": Synopsis("write", text="-d --date -t -r"),
    "tee sponge mkfifo ed ex vi vim nano dos2unix unix2dos": Synopsis("write", text="-c"),
    "truncate": Synopsis("write", text="-s --size -r"),
    "rm rmdir unlink shred trash rimraf": Synopsis("delete"),
})  # fmt: skip

# Options that pick files by name for a recursive search.
NAME_FILTERS = "--include -g --glob --iglob"


class Wrapper(NamedTuple):
    """A program that runs the command in its operands."""

    valued: str = ""  # options that take a value
    skips: int = 0  # operands before the command
    chdir: str = ""  # options that name the folder to run in
    inert: bool = False  # it does nothing else
    joins: bool = False  # it joins the operands and hands them to a shell


_PYTHON_RUN = (
    "--with -w --with-requirements --with-editable --python -p --project --package --extra "
    "--group --only-group --env-file --index --index-url --from --spec -n --name --prefix -e"
)
WRAPPERS = _each({
    "command builtin nohup coproc busybox": Wrapper(inert=True),
    "exec": Wrapper("-a", inert=True),
    "env": Wrapper("-u --unset -S --split-string", chdir="-C --chdir", inert=True),
    "timeout gtimeout": Wrapper("-s --signal -k --kill-after", skips=1, inert=True),
    "nice ionice stdbuf": Wrapper("-n --adjustment -c -i -o -e", inert=True),
    "xargs": Wrapper("-I -n -P -L -d -s -E -a --arg-file --max-args --max-procs", inert=True),
    "time strace ltrace": Wrapper("-o --output -f --format -e -p -s"),
    "setsid caffeinate chronic unbuffer valgrind xvfb-run cross-env": Wrapper("-s"),
    "taskset chrt flock": Wrapper("-w --timeout", skips=1),
    "watch": Wrapper("-n --interval", joins=True),
    "parallel": Wrapper("-j --jobs", joins=True),
    "sudo doas pkexec": Wrapper("-u --user -g --group -p -C"),
    "npx bunx pnpx": Wrapper("-p --package -c --call"),
    "dotenv": Wrapper("-e -f -v"),
    "uvx": Wrapper(_PYTHON_RUN, chdir="--directory"),
    "uv:run poetry:run pipenv:run pdm:run hatch:run rye:run pipx:run conda:run mamba:run "
    "micromamba:run pixi:run": Wrapper(_PYTHON_RUN, chdir="--directory --cwd"),
    "npm:exec pnpm:exec pnpm:dlx yarn:exec yarn:dlx bun:x bundle:exec":
        Wrapper("-p --package -c --call -w --workspace --filter"),
    "rustup:run direnv:exec": Wrapper(skips=1),
})  # fmt: skip
# They exist to run a project's tools, so a rule that allows one of them allows what it runs.
RUNNERS = names("uv uvx poetry pipenv pdm hatch npm npx pnpm yarn bun bunx bundle python")
RUNS_AS_OTHER_USER = names("sudo doas pkexec")

SHELLS = names("sh bash zsh dash ksh ash fish")
# The options that take code.
INTERPRETERS = _each({
    "python pypy": "-c",
    "node nodejs bun deno tsx ts-node": "-e --eval -p --print",
    "perl ruby lua Rscript julia osascript": "-e -E",
    "php": "-r",
})  # fmt: skip
DOWNLOADERS = names("curl wget fetch http https xh nc ncat socat")
DECODERS = names("base64 base32 xxd openssl")

# For a program that is not listed: options whose value is written to, or is not a file's content.
OUTPUT_OPTIONS = names(
    "-o --output --out --outfile --out-file --outdir --out-dir --outDir --output-dir --target-dir "
    "--output-document --directory-prefix --target --dest --destination --junitxml --log-file"
)
TEXT_OPTIONS = names(
    "-m --message -k -x --title --body --grep --exclude --ignore --ignore-pattern --filter --base "
    "--env-file --envfile --workdir --entrypoint --base-href --public-path"
)

_SYSTEM = "changes the machine, not the project"
_ESCAPES = "runs a program outside the sandbox"
_TYPES = (
    "can run commands that no rule sees, even outside the sandbox. To type to a program, start it "
    "with Bash's `tty` instead"
)
_PUBLISHES = "publishes a release, which cannot be taken back"
_DESTROYS = "changes or destroys things beyond the project"
_PRINTS = "prints credentials"
_OURS = "changes lurus's own settings"
OF_THE_MACHINE = (_SYSTEM, _ESCAPES, _TYPES)
# Each form lists words that must all be among the arguments; "" is any use. A `--dry-run` is free.
GUARDED: dict[str, tuple[Category, str, tuple[str, ...]]] = _each({
    "su runuser chroot nsenter mount umount mkfs mkswap fdisk sfdisk parted wipefs shutdown reboot "
    "halt poweroff useradd userdel usermod passwd chpasswd visudo iptables nft ufw modprobe insmod "
    "rmmod swapoff setcap chattr killall5": ("dangerous", _SYSTEM, ("",)),
    "systemctl service launchctl": ("dangerous", _SYSTEM, (
        "start", "stop", "restart", "reload", "enable", "disable", "mask", "load", "unload",
        "submit", "reboot", "poweroff")),
    "systemd-run at batch crontab": ("dangerous", _ESCAPES, ("",)),
    "tmux screen": ("dangerous", _TYPES, (
        "send-keys", "send", "paste-buffer", "run-shell", "new-window", "-X")),
    "docker podman": ("dangerous", _DESTROYS, (
        "--privileged", "--pid=host", "system prune", "volume prune", "volume rm", "push")),
    "npm pnpm yarn bun cargo uv poetry flit hatch pdm":
        ("dangerous", _PUBLISHES, ("publish", "unpublish", "yank")),
    "twine gem": ("dangerous", _PUBLISHES, ("upload", "push", "yank")),
    "terraform tofu pulumi cdk": ("dangerous", _DESTROYS, ("apply", "destroy", "up", "deploy")),
    "kubectl helm": ("dangerous", _DESTROYS, ("delete", "drain", "uninstall")),
    "aws gcloud az gsutil": ("dangerous", _DESTROYS, ("delete", "rm", "rb", "terminate-instances")),
    "gh": ("dangerous", _DESTROYS, ("repo delete", "release delete", "secret set", "api DELETE")),
    "lurus": ("protected", _OURS, ("trust", "login", "logout", "mcp add", "mcp remove")),
})  # fmt: skip
PRINTS_CREDENTIALS: dict[str, tuple[Category, str, tuple[str, ...]]] = {
    "gh": ("secret", _PRINTS, ("auth token", "auth --show-token")),
    "aws": ("secret", _PRINTS, ("configure get", "export-credentials", "get-secret-value")),
    "gcloud": ("secret", _PRINTS, ("print-access-token", "print-identity-token")),
    "az": ("secret", _PRINTS, ("get-access-token",)),
    "kubectl": ("secret", _PRINTS, ("get secret", "get secrets", "config --raw")),
    "gpg": ("secret", _PRINTS, ("--export-secret-keys", "--export-secret-subkeys")),
    "security": ("secret", _PRINTS, (
        "find-generic-password", "find-internet-password", "dump-keychain")),
    "secret-tool": ("secret", _PRINTS, ("lookup", "search")),
}  # fmt: skip

# Variables that change how a program reports, but not what it runs.
INERT_VARIABLES = names(
    "LANG LANGUAGE LC_ALL LC_CTYPE LC_COLLATE TZ TERM COLUMNS LINES NO_COLOR FORCE_COLOR CI DEBUG "
    "NODE_ENV RUST_BACKTRACE RUST_LOG PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED"
)
# Their first operand chooses what they do, so a remembered rule keeps it.
HAVE_SUBCOMMANDS = names(
    "git npm pnpm yarn bun deno cargo go uv pip pip3 poetry pdm hatch pipenv conda make just task "
    "gradle gradlew mvn mvnw dotnet bundle rake rails composer mix swift docker podman kubectl gh "
    "terraform helm brew apt apt-get rustup ruff aws gcloud az bazel flutter dart"
)
# Subcommands after which one more word says what is done, as in `npm run build`.
GROUPS = names("run run-script compose pip tool pr issue repo mod workspace stash remote s3")
# A prefix of these would cover any file or any host, so only the very command is remembered.
REMEMBERED_WHOLE = names(
    "eval source . find rm rmdir mv cp ln dd chmod chown rsync tar sed awk gawk ssh scp kill pkill "
    "killall trap alias export sqlite3 psql mysql java"
)


def family(name: str) -> str:
    """Return a program's name without its version: `python3.12` is `python`."""
    return name.rstrip("0123456789.")


def wrapper_of(words: Sequence[str]) -> tuple[Wrapper, Sequence[str]] | None:
    """Return the row of a command that runs another, and the words after its own name."""
    name = os.path.basename(words[0])
    if name in WRAPPERS:
        return WRAPPERS[name], words[1:]
    for index, word in enumerate(words[1:5], 1):
        if wrapper := WRAPPERS.get(f"{name}:{word}"):
            return wrapper, words[index + 1 :]
    return None
