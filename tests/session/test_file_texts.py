"""`diff_file`: a changed file's whole texts."""

from support.model_server import Call


def texts(daemon, path, **fields):
    result = daemon.request("diff_file", path=str(path), **fields)
    return {key: result[key] for key in ("before", "after", "problem", "code") if key in result}


def test_the_texts_around_a_prompt_and_around_the_session(scratch, model):
    path = scratch.write("a.txt", "one\r\n")
    scratch.write("gone.txt", "old\n")
    first = r"printf 'two\r\n' > a.txt; rm gone.txt; echo new > new.txt; printf '\0' > data.bin"
    model.play(Call("Bash", {"command": first}), "ok")
    model.play(Call("Bash", {"command": "echo three > a.txt"}), "ok")
    daemon = scratch.daemon()
    for text in ("first", "second"):
        daemon.prompt(text, approve="allow_once")
    path.write_text("the user's\n")

    assert texts(daemon, "a.txt", promptNumber=1) == {"before": "one\r\n", "after": "two\r\n"}
    assert texts(daemon, path, promptNumber=2) == {"before": "two\r\n", "after": "three\n"}
    assert texts(daemon, "a.txt") == {"before": "one\r\n", "after": "three\n"}
    assert texts(daemon, "gone.txt") == {"before": "old\n"}
    assert texts(daemon, "new.txt") == {"after": "new\n"}
    assert texts(daemon, "data.bin") == {"problem": "It is binary, or larger than 8 MiB."}
    assert texts(daemon, "new.txt", promptNumber=2) == {"code": "not_found"}
    assert texts(daemon, "a.txt", promptNumber=3) == {"code": "not_found"}
    assert texts(daemon, scratch.home / ".gitconfig") == {"code": "not_found"}
