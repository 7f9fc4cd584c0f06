"""Scripts full of what bash 3.2 and later versions may disagree on, and a means to compare them.

Their only commands are `p`, which prints its arguments, `cat` and names that do not exist.
"""

import os
import re
import subprocess

from support.platforms import IS_MAC

# On a Mac it is the system's. Elsewhere it must be built, from github.com/apple-oss-distributions.
OLD_BASH = os.environ.get("LURUS_TEST_OLD_BASH") or ("/bin/bash" if IS_MAC else None)
# Descriptor 3 keeps what was run inside a substitution, whatever becomes of its output.
_PRELUDE = (
    'exec 3>&2 2>/dev/null; v=val; p() { printf "<%s>" "$@" >&3; printf %s "$1"; }; eval "$1"'
)
_TEXT = [
    *"'\"`()\\#{},$;&| \n", " ", " ", "a", "b", "p x", "; p y;", "\np z\n", "`p t`", "$(p s)",
    "$v", "${v}", "{a,b}", '"q"', "'q'", "(r)", "`c`", " #1", "Don't", "1)", "$'", "\\\n", "\t",
    "EOF", "esac", "é",
]  # fmt: skip
_ESCAPES = ["", "\\'", "\\x29", "\\u0041", "\\n"]


def behaviour(bash, script, cwd):
    command = [bash, "-c", _PRELUDE, "bash", script]
    env = {"PATH": os.defpath, "TMPDIR": str(cwd)}
    done = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=20
    )
    return done.stdout, done.stderr, done.returncode


def script(random, depth=0):
    def text(without=""):
        pieces = random.choices(_TEXT, k=random.randint(0, 4))
        joined = "".join(each for each in pieces if not set(each) & set(without))
        return re.sub(r"\$(\\\n|\$)+", "$", joined)  # the id of the process would differ

    def inner():
        return script(random, depth + 1) if depth < 2 else "p i"

    def piece():
        return random.choice([
            lambda: "w",
            lambda: "'" + text("'") + "'",
            lambda: '"' + text('"`$\\') + '"',
            lambda: "\\" + random.choice("'\"`()# {"),
            lambda: "$'" + text("'\\") + random.choice(_ESCAPES) + "'",
            lambda: f"$({inner()})",
            lambda: f'"$({inner()})"',
            lambda: f'"$({inner()})"',
            lambda: f"`{inner()}`" if depth == 1 else "w#",
            lambda: "${u:-" + text("}") + "}",
            lambda: '"${u:-' + text("}") + '}"',
            lambda: "${u:-" + piece() + "}",
            lambda: random.choice(["{a,b}", "{1..3}", "{01..3}", "{1..5..2}", "${v^^}", "${#v}"]),
            lambda: random.choice(["$((1+(2)))", "$((2#11))", "$((p a) )", "${v#v}", "$#"]),
        ])()  # fmt: skip

    def simple():
        return "p " + "".join(piece() + random.choice(" " * 3 + "x") for _ in range(2))

    def document():
        opening = random.choice(["<<'EOF'", "<<'EOF'", "<<EOF", "<<-EOF", "<<\\EOF"])
        return f"cat {opening}\n{text()}\n{text()}\nEOF" + random.choice(["\n", "\n", ""])

    return random.choice([
        simple, simple, simple, simple, document, document,
        lambda: f"{simple()} #" + text("\n") + "\n",
        lambda: "p a;#" + text("\n") + "\np b",
        lambda: f"case a in a) {simple()} {random.choice([';;', ';&'])} b) p b;; esac",
        lambda: f"cat <({inner()})",
        lambda: f"cat <<END\n$({inner()}\n)\nEND\n",
        lambda: f"x=$({inner()}); p \"$x\"",
        lambda: f"p a {random.choice(['|', '|&', '&>>/dev/null;', '{x}>/dev/null;'])} cat",
    ])()  # fmt: skip
