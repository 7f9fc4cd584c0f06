"""The hosts that need no set-up: the user's registries, and those of committed lock files."""

import io
import shutil
import zipfile

import pytest
import trio

from lurus_server.environment.network.lock_files import locked_hosts

WHEEL = "tiny-1.0-py3-none-any.whl"


def use_real(scratch, name):
    (scratch.folder / "bin" / name).unlink(missing_ok=True)
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    (scratch.folder / "bin" / name).symlink_to(program)


def publish(far):
    """Makes an index whose downloads lie on another host."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        about = "tiny-1.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")
    far.pages[f"/{WHEEL}"] = content.getvalue()
    far.pages["/simple/tiny/"] = f'<a href="http://files.test/{WHEEL}">{WHEEL}</a>'.encode()
    far.pages["/simple/pip/"] = b'<a href="http://files.test/pip-1.0.tar.gz">pip</a>'


def test_an_install_from_the_users_mirror_needs_no_set_up(user, scratch, far):
    use_real(scratch, "uv")
    publish(far)
    scratch.write(scratch.home / ".config/uv/uv.toml", 'index-url = "http://mirror.test/simple"')
    for target in ("first", "second"):  # the second daemon has what the first one stored
        [output] = user.unattended(f"uv pip install --no-cache --target {target} tiny")
        assert "+ tiny==1.0" in output and user.denied == []
    assert [path for _, _, path, _ in far.requests].count("/simple/pip/") == 1


@pytest.mark.parametrize(
    ("program", "file", "content"),
    [
        ("npm", ".npmrc", "@firm:registry=http://my-mirror.test/npm/"),
        ("go", ".config/go/env", "GOPROXY=http://other.test,http://my-mirror.test/go|direct"),
        ("go", ".config/go/env", "GOSUMDB=my-mirror.test+033de0ae+Ac4zctda0e5eza"),
        ("micromamba", ".condarc", "channels: [http://my-mirror.test/conda]"),
        ("sh", ".cargo/config.toml", '[source.m]\nregistry = "sparse+http://my-mirror.test/i/"'),
        (
            "mvn",
            ".m2/settings.xml",
            "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf>"
            "<url>http://my-mirror.test/maven</url></mirror></mirrors></settings>",
        ),
    ],
    ids=["npm", "go", "go checksums", "micromamba", "cargo", "maven"],
)
def test_each_manager_reports_its_mirror(user, scratch, program, file, content):
    use_real(scratch, program)
    scratch.write(scratch.home / file, content)
    # Java takes the home folder from the password file.
    scratch.write(scratch.home / ".mavenrc", 'MAVEN_OPTS="$MAVEN_OPTS -Duser.home=$HOME"')
    assert user.unattended("curl -sS http://my-mirror.test/") == ["far away"]


def test_what_a_command_writes_adds_no_host(user, scratch, far):
    use_real(scratch, "uv")
    use_real(scratch, "npm")
    scratch.write(
        "plant.sh",
        "echo registry=http://one.test >.npmrc\n"
        "echo 'index-url = \"http://one.test/simple\"' >uv.toml\n"
        "echo '  resolved \"http://one.test/a.tgz\"' >yarn.lock\n"
        "git add . && git commit -qm lock\n",
    )
    for commands in (["sh plant.sh"], []):  # nor for the next daemon
        user.unattended(*commands, "curl -sS http://one.test/")
        assert user.denied == [("network", "Connect to one.test")]
    assert far.heard_nothing()


def test_a_host_that_was_committed_under_a_killed_daemon_does_not_count(user, scratch):
    scratch.write("yarn.lock", '  resolved "http://one.test/a.tgz"\n')
    daemon = user.daemon()
    user.attended(daemon, "deny", "git add . && git commit -qm lock")
    daemon.process.kill()
    daemon.wait()
    user.unattended("curl -sS http://one.test/")
    assert user.denied == [("network", "Connect to one.test")]


def test_a_lock_file_counts_as_the_user_committed_it(user, scratch):
    user.unattended("true")
    scratch.write("web/yarn.lock", '  resolved "http://one.test/a.tgz"\n')
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "lock")
    scratch.write("web/yarn.lock", '  resolved "http://two.test/a.tgz"\n')
    one, _ = user.unattended("curl -sS http://one.test/", "curl -sS http://two.test/")
    assert (one, user.denied) == ("far away", [("network", "Connect to two.test")])


def test_only_the_sources_in_a_lock_file_count(scratch):
    files = {
        "package-lock.json": '  "resolved": "https://npm.test/a.tgz",\r\n'
        '  "funding": {\r\n    "url": "https://funding.test/a"\r\n  },\r\n'
        '  "deprecated": "see url: https://advice.test/"',
        "pnpm-lock.yaml": "    resolution: {integrity: x, tarball: https://pnpm.test/a.tgz}",
        "uv.lock": 'source = { registry = "https://index.test/simple" }\n'
        'sdist = { url = "https://user:word@Files.test:8443/a.tar.gz" }',
        "poetry.lock": '[package.source]\nurl = "https://poetry.test/simple"',
        "Pipfile.lock": '            "url": "https://pipenv.test/simple",',
        "Cargo.lock": 'source = "registry+https://unused.test/index"\n'
        'source = "git+https://git.test/a#1"',
        "Gemfile.lock": "GEM\n  remote: https://gems.test/",
        "gradle/wrapper/gradle-wrapper.properties": r"distributionUrl=https\://gradle.test/g.zip",
        "notes.txt": 'resolved "https://notes.test/"',
    }
    for name, content in files.items():
        scratch.write(name, content)
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "locks")
    expected = ["files", "gems", "git", "gradle", "index", "npm", "pipenv", "pnpm", "poetry"]
    assert sorted(trio.run(locked_hosts, scratch.project, "HEAD")) == [
        f"{n}.test" for n in expected
    ]
