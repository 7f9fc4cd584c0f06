import base64
import json
import os
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lurus_server.secrets.masking import MASK, Secrets

KEY = 'sk-9fQ2/x7+Lm"4 Zp8Rw1Tb6'
LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
PEM = f"-----BEGIN PRIVATE KEY-----\n{LINE}\n-----END PRIVATE KEY-----\n"


def knowing(*values):
    secrets = Secrets()
    secrets.add(values)
    return secrets


def scan(secrets, world):
    for thread in secrets.scan(world.workspace):
        thread.join()
    return secrets


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("API_KEY", "planted-value", "planted-value"),
        ("dbPassword", "hunter22", "hunter22"),
        ("ANYTHING", "ghp_16C7e42F292c6912E7710c8", "ghp_16C7e42F292c6912E7710c8"),
        ("DATABASE_URL", "postgres://app:s3cr%40t!@localhost/app", "s3cr%40t!"),
        ("HOOK", "https://example.com/T0/a1B2c3D4e5F6g7H8?a=1", "a1B2c3D4e5F6g7H8"),
        ("FEED", "https://example.com/?token=letmein&a=1", "letmein"),
        ("CONNECTION", "Server=db;Password=letmein;", "letmein"),
        ("OPENAI", "sk-planted-in-a-variable", "sk-planted-in-a-variable"),
        ("SIGNING", PEM, LINE),
    ],
)
def test_secret_variables_are_masked(name, value, secret):
    secrets = Secrets()
    secrets.add_variables({name: value})
    assert secrets.mask(value) == value.replace(secret, MASK)


def test_ordinary_variables_are_not():
    variables = {
        "USE_AUTH": "true",
        "PORT": "3000",
        "HOST": "localhost",
        "NODE_ENV": "development",
        "AUTH_URL": "https://auth.example.com/v2/login",
        "AUTH_PROVIDER": "keycloak",
        "KEY_FILE": "certs/server.key",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/app/google.json",
        "MAX_TOKENS": "100000",
        "TOKEN_TTL": "604800",
        "DB_NAME": "shopfront",
        "DATABASE_URL": "postgres://postgres:postgres@localhost:5432/app",
        "API_KEY": "${OTHER_KEY}",
        "GITHUB_SHA": "4b1340a9c0ffee52aa17d3e8b6f1029384756abc",
        "LLM": "claude-3-5-sonnet-20241022",
        "TARGET": "x86_64-unknown-linux-gnu",
    }
    secrets = Secrets()
    secrets.add_variables(variables)
    assert secrets.mask(str(variables)) == str(variables)


@pytest.mark.parametrize(
    "content",
    [
        "TOKEN=planted-value",
        "\ufeffTOKEN=planted-value\r\n\r\nA=1\r\n",
        "  export TOKEN = planted-value  \n",
        "TOKEN='planted-value' # it's new\n",
        'TOKEN="planted-value"\r\n',
        "TOKEN=planted-value # comment\n",
        "# TOKEN=planted-value\n",
        'A="unclosed\nTOKEN="planted-value"\n',
        'TOKEN="first line\r\nplanted-value"\n',
        'TOKEN="first line\\nplanted-value"\n',
        b"NAME=caf\xe9\nTOKEN=planted-value\n",
    ],
)
def test_env_files_as_people_save_them(world, content):
    world.write(".env", content)
    assert scan(Secrets(), world).mask("a planted-value # b") == f"a {MASK} # b"


@pytest.mark.parametrize(
    ("name", "content", "secret"),
    [
        ("a/b/c/d/.env.local", "TOKEN=planted-value", "planted-value"),
        ("../added/.env", "TOKEN=planted-value", "planted-value"),
        ("deploy/id_rsa", PEM, LINE),
        ("config/master.key", "planted-value\n", "planted-value"),
        ("service-account.json", json.dumps({"private_key": PEM}), LINE),
        ("credentials.json", '{"client_secret": "planted-value"}', "planted-value"),
        ("secrets.yaml", "db:\n  password: planted-value\n", "planted-value"),
        (".netrc", "machine a login b password planted-value", "planted-value"),
        ("../home/.npmrc", "//example.com/:_authToken=planted-value\n", "planted-value"),
    ],
)
def test_other_secret_files(world, name, content, secret):
    world.write(name, content)
    assert scan(Secrets(), world).mask(secret) == MASK


@pytest.mark.parametrize(
    ("name", "line", "shown"),
    [
        (".npmrc", "omit-lockfile-registry-resolved=true", None),
        (".npmrc", "node-linker=hoisted", None),
        (".npmrc", "_authToken=planted-value", MASK),
        (".npmrc", "password=planted-value", f"password={MASK}"),
        ("master.key", "plantedvalue==", MASK),
    ],
)
def test_a_file_of_one_setting_is_no_key(world, name, line, shown):
    world.write(name, f"{line}\n")
    assert scan(Secrets(), world).mask(line) == (shown or line)


def test_ordinary_files_teach_nothing(world):
    secrets = Secrets()
    world.write(".env.example", "TOKEN=your-token-here")
    world.write(".env", "TOKEN=your-token-here")
    os.mkfifo(world.project / "pipe.env")
    secrets.learn(world.write("src/main.py", "TOKEN = read_token()"))
    world.write(".npmrc", "//example.com/:_authToken=${NPM_TOKEN}")
    world.write("secrets.yaml", "key: database-url\npassword: {{ .Values.password }}")
    text = "your-token-here read_token() ${NPM_TOKEN} database-url {{ .Values.password }}"
    assert scan(secrets, world).mask(text) == text


def test_new_and_changed_files_are_noticed_and_old_values_stay(world):
    secrets = Secrets()
    world.write(".env", "TOKEN=value-no-1")
    scan(secrets, world)
    world.write(".env", "TOKEN=value-no-2")
    world.write("new/.env", "TOKEN=value-no-3")
    masked = scan(secrets, world).mask("value-no-1 value-no-2 value-no-3")
    assert masked == f"{MASK} {MASK} {MASK}"


def test_the_depths_of_a_large_tree_are_reached(world):
    for number in range(600):
        world.write(f"packages/{number}/src/a.py", "")
    world.write("packages/599/src/deep/.env", "TOKEN=planted-value")
    assert scan(Secrets(), world).mask("planted-value") == MASK


@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize(
    "encode",
    [
        json.dumps,
        quote,
        lambda text: text.encode().hex(),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    ],
)
def test_encodings(before, encode):
    masked = knowing(KEY).mask(encode(f"{before}{KEY}\n"))
    assert len(masked.replace(MASK, "", 1)) <= 8


def test_a_stream_holds_back_only_what_could_begin_a_secret():
    stream = knowing(KEY).stream()
    fed = [stream.feed(text) for text in ("ready> ", "a sk-9", "!", KEY[:9], KEY[9:], " sk")]
    assert [*fed, stream.flush()] == ["ready> ", "a ", "sk-9!", "", MASK, " ", "sk"]


@given(st.lists(st.text("abé", min_size=6, max_size=24), min_size=1, max_size=6), st.data())
def test_no_secret_survives_however_the_text_is_cut(values, data):
    secrets = knowing(*values)
    text = "".join(data.draw(st.lists(st.sampled_from(values) | st.text("abé ", max_size=9))))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    stream = secrets.stream()
    fed = [stream.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    masked = secrets.mask(text)
    assert "".join(fed) + stream.flush() == masked
    assert not any(value in masked for value in values)


@pytest.mark.parametrize("shift", range(0, 40, 3))
def test_a_secret_across_the_border_of_a_block(shift):
    before = "." * (2**20 - shift)
    assert knowing(KEY, KEY[::-1], LINE).mask(before + KEY) == before + MASK


WORDS = """JWT_TOKEN_LOCATION=headers
SORT_KEY=created_at
POSTGRES_PASSWORD=django
DATABASE_URL=postgres://app:shopfront@db/shopfront
"""
DIFF = """-POSTGRES_PASSWORD=formerly
-DATABASE_URL="postgres://app:0ld-Pa55@db/app"
-GONE_TOKEN=q8Zr4Lm2Xv7Nb1Kp9Ty3
"""


def test_a_word_is_masked_only_beside_its_name(world):
    world.write(".env", WORDS)
    secrets = scan(Secrets(), world)
    code = "import django\nheaders = row.created_at  # shopfront/django/db.py\n"
    assert secrets.mask(code) == code
    assert secrets.mask(WORDS) == WORDS.replace("django", MASK).replace("shopfront@", f"{MASK}@")
    assert secrets.mask("{'POSTGRES_PASSWORD': 'django'}") == f"{{'POSTGRES_PASSWORD': '{MASK}'}}"


def test_an_old_value_in_a_diff_is_masked_and_code_is_not(world):
    world.write(".env", WORDS)
    secrets = scan(Secrets(), world)
    assert secrets.mask(DIFF) == (
        f'-POSTGRES_PASSWORD={MASK}\n-DATABASE_URL="postgres://app:{MASK}@db/app"\n'
        f"-GONE_TOKEN={MASK}\n"
    )
    values = ("$PASSWORD", "your-password-here", "getenv('X')", "db_password,", "formerly")
    code = "".join(f"POSTGRES_PASSWORD={value}\n" for value in values)
    assert secrets.mask(code) == code


@pytest.mark.parametrize("size", [1, 2, 7, 30])
def test_a_name_and_its_value_may_come_in_pieces(world, size):
    world.write(".env", WORDS)
    secrets, text = scan(Secrets(), world), f"{WORDS}{DIFF}import django\nPASSWORD: django"
    stream = secrets.stream()
    fed = [stream.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(fed) + stream.flush() == secrets.mask(text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_utf16_file_is_masked_as_text_and_as_printed(world, encoding):
    data = "\ufeffTOKEN=planted-value\r\nPASSWORD=django\r\n".encode(encoding)
    world.write(".env", data)
    secrets = scan(Secrets(), world)
    assert secrets.mask("planted-value") == MASK
    printed = secrets.mask(data.decode(errors="replace")).replace("\0", "")
    assert printed.endswith(f"TOKEN={MASK}\r\nPASSWORD={MASK}\r\n")


@given(st.integers(0, 30), st.integers(0, 299))
def test_each_of_many_short_passwords_is_found_at_any_offset(shift, number):
    before = "é" * (shift % 2) + "." * shift
    assert MANY.mask(f"{before}pw!{number:03}") == before + MASK


MANY = knowing(*(f"pw!{number:03}" for number in range(300)))


def test_sessions_in_many_folders_share_one_walk(world, monkeypatch):
    folders = [world.write(f"p/{n}/src/a.py", "").parents[1] for n in range(20)]
    secrets, listed, scandir = Secrets(), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for folder in folders:
        for thread in secrets.scan(world.workspace._replace(cwd=folder)):
            thread.join()
    assert listed.count(str(folders[-1] / "src")) == 1
