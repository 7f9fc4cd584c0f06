"""Makes a model change files, and reads what the daemon says of that."""

from support.model_server import Call
from support.trees import tree


def bash(command, **more):
    return Call("Bash", {"command": command, **more})


def write(name, content):
    return Call("Write", {"file_path": name, "content": content})


def changed(daemon, text="Go.", **fields):
    done = daemon.prompt(text, approve="allow_once", **fields)[-1]
    assert done["status"] == "success", done
    return sorted(done["changedFiles"])


def certainties(skipped):
    return {each["path"]: each.get("certainty") for each in skipped}


def contents(root):
    """Each file's text, but for those in `.git`."""
    return {name: each[1].decode() for name, each in tree(root, folders=False).items()}
