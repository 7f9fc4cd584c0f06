"""Makes projects, and random commands, edits and saves that fit what a project holds."""

import contextlib
import itertools
import os
import shutil
import subprocess

from support.model_server import Call
from support.platforms import ODD_NAME

FOLDERS = ["", "", "", "src/", "src/", "src/deep/", "Src/", "dist/", "lib/", "é b/"]
NAMES = ["a", "b.txt", "c.txt", "B.txt", "x.log", "a", "b.txt", '-q"*', "new\nline", ODD_NAME]
RULES = ["*.log", "dist/", "*.txt", "src/", "lib", "a", "!x.log", "!b.txt", "deep", "*"]

# How often each command is chosen, and its text.
COMMANDS = {
    "create": (4, "echo {word} > {new}"),
    "append": (5, "echo {word} >> {file}"),
    "replace": (3, "sed -i '1s/$/ {word}/' {file}"),
    "odd bytes": (1, r"printf '{word}\r\n\0\351' > {file}"),
    "empty": (1, ": > {file}"),
    "delete": (3, "rm -f {file}"),
    "delete folder": (2, "rm -rf {folder}"),
    "move": (3, "mv -fT {file} {new}"),
    "move folder": (3, "mv -T {folder} {new_folder}"),
    "copy": (2, "cp -PT {file} {new}"),
    "copy folder": (2, "rm -rf {new_folder} && cp -aT {folder} {new_folder}"),
    "file to folder": (1, "rm -f {file}; mkdir {file} && echo {word} > {file}/a"),
    "folder to file": (1, "rm -rf {folder}; echo {word} > {folder}"),
    "link": (2, "ln -sfT {name} {new}"),
    "link folder": (1, 'mv -T {folder} {folder}3 && ln -s "$(basename {folder}3)" {folder}'),
    "hard link": (2, "ln -fT {file} {new}"),
    "chmod": (2, "chmod {mode} {file}"),
    "rename by case": (3, "mv -T {file} {word} && mv -fT {word} {file_by_case}"),
    "rename folder by case": (2, "mv -T {folder} {word} && mv -T {word} {folder_by_case}"),
    "git add": (2, "git add -A"),
    "git add -f": (1, "git add -f -- {file}"),
    "git commit": (2, "git add -A; git commit -qm {word}"),
    "git mv": (1, "git mv -f {file} {file_by_case}"),
    "git rm": (1, "git rm -qrf -- {folder}"),
    "git rm --cached": (1, "git rm -qf --cached -- {file}"),
    "git restore": (1, "git checkout -q -- ."),
    "git clean": (1, "git clean -qfd{x}"),
    "git stash": (3, "git stash -q {stash}"),
    "git stash pop": (3, "git stash pop -q || git stash -qu"),
    "git switch": (3, "git switch -q{switch} {branch}"),
    "git merge": (2, "git merge -q --no-edit --autostash {branch}"),
    "git init": (2, "git init -q --template= {folder}"),
    "git init here": (1, "git init -q --template="),
    "git in a folder": (2, "cd {folder} && git add -f . && git commit -qm {word}"),
    "git submodule": (2, "git submodule -q add -f {library} {new_folder}"),
    "git submodule deinit": (1, "git submodule -q deinit -f --all"),
    "ignore": (3, "echo {rule} >> .gitignore"),
    "ignore in a folder": (1, "echo {rule} >> {folder}/.gitignore"),
    "ignore by exclude": (1, "mkdir .git/info; echo {rule} >> .git/info/exclude"),
    "ignore less": (2, "sed -i {line}d .gitignore"),
    "only read": (1, "cat {file}"),
}  # fmt: skip

# With a large index, lurus relies on git's copies. Entries without files make one at little cost.
_TEMPLATES = r"""
    mkdir library && cd library && git init -q --template= -b main
    echo library > a; echo built > x.log; git add .; git commit -qm first; cd ..

    mkdir -p small/{src/deep,dist,lib,empty} && cd small
    printf '*.log\ndist/\n' > .gitignore
    for name in a b.txt x.log src/{a,b.txt,x.log,deep/c.txt} dist/{a,b.txt} lib/a; do
        printf "$name %s\n" 1 2 3 4 5 6 7 8 > $name
    done
    chmod 755 a; ln -s b.txt c.txt; cp -a . ../plain
    git init -q --template= -b main; mkdir .git/info
    git add .; git add -f src/x.log; git commit -qm first
    git switch -qc other; git mv src/a src/A; git rm -q lib/a; echo other >> b.txt
    echo other > src/c.txt; git add .; git commit -qm other; git switch -q main; cd ..

    cp -a small nested; cd nested; git rm -qr lib; git submodule -q add "$PWD/../library" lib
    git commit -qm submodule; git clone -q --template= ../library dist/deep; cd ..

    cp -a small large; cd large
    printf "100644 $(git hash-object a)\tbulk/%0250d\n" {1..220} | git update-index --index-info
    git commit -qm bulk; git switch -qf other; git cherry-pick main; git switch -q main
    git sparse-checkout set --no-cone '/*' '!/bulk'
"""


def make_templates(folder, env):
    """Make the projects that sequences start from: plain, small, nested and large."""
    folder.mkdir()
    subprocess.run(["bash", "-ec", _TEMPLATES], cwd=folder, env=env, check=True)


def quoted(name):
    """Spell a name for bash in ASCII, since a tool call cannot hold bytes that are not UTF-8."""
    is_plain = name.isascii() and name.isprintable() and not set(name) & set('"* ')
    return name if is_plain else "$'" + repr(os.fsencode(name))[2:-1] + "'"


def by_case(path):
    folder, name = os.path.split(path)
    return os.path.join(folder, name[0].swapcase() + name[1:])


class Actions:
    """A source of random actions. Each writes a word that no other does."""

    def __init__(self, library):
        self._library = library
        self._words = (f"w{number}" for number in itertools.count(1))

    def command(self, rng, files):
        """Return the kind and the text of a command."""
        (kind,) = rng.choices(list(COMMANDS), [weight for weight, _ in COMMANDS.values()])
        file, new = self._any_file(rng, files), self._any_name(rng)
        folder = os.path.dirname(self._any_file(rng, [n for n in files if "/" in n])) or "src"
        paths = {
            "file": file,
            "file_by_case": by_case(file),
            "new": new,
            "folder": folder,
            "folder_by_case": by_case(folder),
            "new_folder": rng.choice(FOLDERS[3:])[:-1] + rng.choice(["", "2"]),
        }
        text = COMMANDS[kind][1].format(
            **{key: quoted(f"./{path}") for key, path in paths.items()},
            word=next(self._words),
            name=rng.choice(NAMES[:5]),
            mode=rng.choice([644, 600, 755]),
            rule=quoted(rng.choice(RULES)),
            line=rng.randint(1, 3),
            x=rng.choice(["", "x"]),
            stash=rng.choice(["", "-u", "-a"]),
            switch=rng.choice(["", "f", "m"]),
            branch=rng.choice(["other", "other", "main"]),
            library=self._library,
        )
        if "{new}" in COMMANDS[kind][1]:
            text = f"mkdir -p {quoted(os.path.dirname(f'./{new}'))}; {text}"
        return kind, f"({text})"

    def edit(self, rng, files, *, by_patch):
        """Return the kind of an edit, and the calls that read a file and then make it."""
        texts = {n: v[1] for n, v in files.items() if n.isprintable() and v[0] != "link"}
        file, new, word = self._any_file(rng, texts), self._any_name(rng), next(self._words)
        file, new = (name if name.isprintable() else "c.txt" for name in (file, new))
        line = texts.get(file, b"").decode("latin-1").partition("\n")[0]
        if rng.random() < 0.15:  # a model may misspell a name, and the file system forgive it
            file = by_case(file)
        hunk = f"@@\n-{line}\n+{word}\n"
        patches = {
            "add": f"Add File: {new}\n+{word}\n",
            "update": f"Update File: {file}\n{hunk}",
            "delete": f"Delete File: {file}\n",
            "move": f"Update File: {file}\n*** Move to: {new}\n{hunk}",
            "move by case": f"Update File: {file}\n*** Move to: {by_case(file)}\n{hunk}",
        }
        calls = {
            "Write new": Call("Write", {"file_path": new, "content": f"{word}\n"}),
            "Write over": Call("Write", {"file_path": file, "content": f"{word}\n"}),
            "Edit": Call("Edit", {"file_path": file, "old_string": line, "new_string": word}),
        }
        if by_patch:
            calls = {
                f"patch: {kind}": Call(
                    "apply_patch", {"input": f"*** Begin Patch\n*** {patch}*** End Patch"}
                )
                for kind, patch in patches.items()
            }
        kind = rng.choice(list(calls))
        return kind, [Call("Read", {"file_path": file}), calls[kind]]

    def save(self, rng, root, files):
        """Change a file as a user does in an editor, and return the kind and the file's name."""
        kind = rng.choice(["append", "append", "replace", "create", "delete"])
        name = self._any_name(rng) if kind == "create" else self._any_file(rng, files)
        name = name if name.isprintable() else "c.txt"
        path, line = root / name, f"{next(self._words)} of the user\n".encode()
        with contextlib.suppress(OSError):  # a folder, or a link that leads nowhere
            if kind == "delete":
                path.unlink()
            elif kind == "replace":
                draft = path.with_name("draft")
                draft.write_bytes(line + path.read_bytes())
                draft.replace(path)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "ab") as file:
                    file.write(line)
            return kind, name
        return "fails", name

    def _any_name(self, rng):
        return rng.choice(FOLDERS) + rng.choice(NAMES)

    def _any_file(self, rng, files):
        """Prefer the first few, so that a sequence's steps meet at the same files."""
        names = [name for name in files if not name.startswith(".git")] or ["a"]
        return rng.choice(names[:3] if rng.random() < 0.5 else names)


def clear(root):
    """Delete all but the repository, as a user would to get an obstacle out of the way."""
    for path in root.iterdir():
        if path.is_dir() and not path.is_symlink():
            if path.name != ".git":
                shutil.rmtree(path)
        elif path.name != ".git":
            path.unlink()
