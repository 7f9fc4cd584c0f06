"""Tokens in git's settings and in URLs."""

import base64

import pytest

from lurus_server.secrets.masking import MASK, Secrets
from support.daemon import of_kind
from support.model_server import Call

TOKEN = "ghs_7Hq2Lm9Xv4Rt8Zb1Nc6Kd3Wf"
BASIC = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
HEADER = f'[http "https://forge.test/"]\n\textraheader = AUTHORIZATION: basic {BASIC}\n'
RUNNER = f'[url "https://gitlab-ci-token:{TOKEN}@forge.test"]\n\tinsteadOf = https://forge.test\n'


def masked(world, text=TOKEN):
    secrets = Secrets()
    for thread in secrets.scan(world.workspace):
        thread.join()
    return secrets.mask(text)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    "settings",
    [
        HEADER,
        HEADER.replace("\n", "\r\n"),
        RUNNER,
        f'[remote "origin"]\nurl = https://{TOKEN}@forge.test/a.git\n',
        f'[http]\nextraHeader = "Authorization: Bearer {TOKEN}" # for the mirror\n',
        f"[http]\nextraHeader = PRIVATE-TOKEN: {TOKEN}\n",
        f"[http]\nproxy = ann:{TOKEN}@proxy.test:3128\n",
        f"[github]\ntoken = {TOKEN[:9]}\\\n{TOKEN[9:]}\n",
        f"[hub]\napiKey = {TOKEN}\n",
        f'[credential]\nhelper = "!f() {{ echo password={TOKEN}; }}; f"\n',
    ],
)
def test_each_way_to_keep_a_token(world, settings):
    write(world.workspace.root / ".git/config", settings)
    assert masked(world) == MASK


def test_a_password_may_have_spaces(world):
    write(world.workspace.root / ".git/config", "[sendemail]\n\tsmtpPass = qxvb rtkm zpwd hjnf\n")
    assert masked(world, "qxvb rtkm zpwd hjnf") == MASK


@pytest.mark.parametrize(
    "place",
    [
        ".git/config.worktree", ".git/worktrees/other/config.worktree", ".git/modules/a/b/config",
        "vendor/clone/.git/config", ".gitmodules", "~/.gitconfig", "~/.config/git/config",
    ],
)  # fmt: skip
@pytest.mark.parametrize("is_included", [False, True])
def test_each_place(world, monkeypatch, place, is_included):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    root, home = world.workspace.root, world.workspace.user_home
    write(root / ".git/modules/a/b/HEAD", "")
    file = home / place[2:] if place.startswith("~") else root / place
    write(file, '[includeIf "gitdir:/"]\npath = "more one"\n' if is_included else HEADER)
    if is_included:
        write(file.with_name("more one"), f"[include]\npath = ./more one\n{HEADER}")
    assert masked(world, f"{TOKEN} {BASIC}") == f"{MASK} {MASK}"


@pytest.mark.parametrize(
    "variables",
    [
        {"KEY_0": "http.extraHeader", "VALUE_0": f"Authorization: Basic {BASIC}"},
        {"KEY_3": f"url.https://ann:{TOKEN}@forge.test/.insteadOf", "VALUE_3": "forge:"},
        {"PARAMETERS": f"'http.extraheader'='Authorization: Bearer {TOKEN}' 'a.b'='c'"},
    ],
)
def test_variables(world, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert masked(world) == MASK


def test_ordinary_settings_are_left(world):
    settings = """
        [user]
        email = ann.lee@corp.test
        signingKey = 3AA5C34371567BD2
        [remote "origin"]
        url = ssh://git@forge.test/5f3a9c1e7b2d4f6a8c0e1b3d.git
        pushurl = https://ann-lee@forge.test/team/shop.git
        [http]
        extraHeader = Accept-Language: english
        [credential]
        helper = "!f() { echo password=$FORGE_TOKEN; }; f"
        [core]
        askPass = git-gui--askpass
    """
    write(world.workspace.root / ".git/config", settings)
    assert masked(world, settings) == settings


@pytest.mark.parametrize(
    "url",
    [
        "postgres://app:«hunter22»@db.test/shop", "redis://:«s3cr%40t!»@cache:6379",
        "amqp://ann:«p@ss-w0rd»@queue.test", f"https://«{TOKEN}»:x-oauth-basic@forge.test/a",
        "postgres://user:password@localhost/db", "mysql://root:${DB_PASSWORD}@db",
        "https://ann:$FORGE_LOGIN@forge.test", "https://{user}:{phrase}@host", "ftp://a:<phrase>@b",
        "postgres://app:mysecretpassword@db", "http://localhost:3000/@scope/name",
        "http://localhost:3000?to=ann@corp.test", "http://localhost:3000,ann@corp.test",
        "docker://alpine:3.18.4@sha256:0a1b", "ssh://git@forge.test:2222/a.git",
    ],
)  # fmt: skip
def test_any_url_whole_and_as_it_streams(url):
    text = f"see {url.replace('«', '').replace('»', '')} now"
    before, mark, rest = url.partition("«")
    expected = f"see {before}{mark and MASK}{rest.partition('»')[2]} now"
    stream = Secrets().stream()
    assert Secrets().mask(text) == "".join(map(stream.feed, text)) + stream.flush() == expected


def test_a_runners_checkout_can_be_read_and_shows_no_token(scratch, model):
    scratch.git("commit", "-q", "--allow-empty", "-m", "First")
    scratch.git("remote", "add", "origin", "https://forge.test/a.git")
    scratch.git("config", "include.path", str(scratch.write(scratch.folder / "ext.conf", RUNNER)))
    scratch.git("config", "includeIf.gitdir:/github/.path", "/github/absent.config")
    scratch.git("config", "http.extraheader", f"AUTHORIZATION: basic {BASIC}")
    commands = ("git log --format=%s", "git remote -v", "git config --list")
    calls = [Call("Bash", {"command": each}) for each in commands]
    model.play(*calls, Call("Read", {"file_path": ".git/config"}), "Done.")
    events = scratch.daemon("--mode", "ask").prompt("Look.", approve="deny")
    log, *others = (end["output"] for end in of_kind(events, "tool_use_end"))
    assert log == "First\n" and [MASK in each for each in others] == [True] * 3
    for text in (str(events), model.requests[-1].raw.decode()):
        assert TOKEN not in text and BASIC[:20] not in text


def test_a_file_with_a_password_in_a_url_can_be_edited(scratch, model):
    file = scratch.write("db.py", 'URL = "postgres://app:hunter22@old.test/shop"\n')
    edit = {"file_path": "db.py", "old_string": "@old.test", "new_string": "@new.test"}
    model.play(Call("Read", {"file_path": "db.py"}), Call("Edit", edit), "Done.")
    events = scratch.daemon().prompt("Move it.", approve="allow_once")
    assert file.read_text() == 'URL = "postgres://app:hunter22@new.test/shop"\n'
    assert "hunter22" not in str(events)
