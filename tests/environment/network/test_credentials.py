"""A confined command gets the one credential that it needs, with the real git, gh, gpg and ssh."""

import base64
import shutil
import socket
import subprocess
import time

import pytest

from support.far_host import ADDRESS

TOKEN = "tok-5f1c9e07b2d84a63"
COMMIT = "git commit -q --allow-empty -m work"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def sh(scratch, command):
    return subprocess.check_output(
        command, shell=True, env=scratch.env, text=True, cwd=scratch.home
    )


def behind_login(content):
    def page(handler):
        if handler.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN).decode()}":
            return 200, {"Content-Type": "text/plain"}, content
        return 401, {"WWW-Authenticate": 'Basic realm="x"'}, b""

    return page


LOGIN = f"ann:{TOKEN}".encode()


@pytest.mark.parametrize("store", [".git-credentials", ".netrc"])
def test_git_over_http_asks_when_the_server_does(user, scratch, far, store):
    stored = {
        ".git-credentials": f"http://ann:{TOKEN}@git.test\n",
        ".netrc": f"machine git.test login ann password {TOKEN}\n",
    }
    scratch.write(scratch.home / store, stored[store])
    scratch.git("config", "--global", "credential.helper", "store")
    refs = f"{'1' * 40}\trefs/heads/main\n".encode()
    far.pages |= {"/private/info/refs": behind_login(refs), "/public/info/refs": refs}
    far.pages |= {"/private/HEAD": b"", "/public/HEAD": b""}
    listing = [f"git ls-remote http://git.test/{name}" for name in ("public", "private")]
    flags = ["--allow-host", "git.test"]

    public, private = user.unattended(*listing, flags=flags)
    assert public == refs.decode() and "--allow 'Credential(git:git.test)' grants it" in private
    assert user.denied == [("credential", "Use the credential git:git.test")]

    scratch.write(
        "show.sh", "echo url=http://git.test | git credential fill; cat ~/.[gn][ie]t[-r]*"
    )
    flags += ["--allow", "Credential(git:git.test)"]
    private, shown = user.unattended(listing[1], "sh show.sh", flags=flags)
    assert private == refs.decode()
    assert "password=[masked secret]" in shown and "Permission denied" in shown


def test_gh_gets_its_token_and_its_hosts_for_one_question(user, scratch, far):
    need("gh")
    hosts = f"hub.test:\n    user: ann\n    oauth_token: {TOKEN}\n"
    scratch.write(scratch.home / ".config/gh/hosts.yml", hosts)
    scratch.write(scratch.home / ".config/gh/config.yml", "aliases:\n  me: api http://hub.test/me")
    daemon = user.daemon()
    questions = user.attended(daemon, "allow_once", "gh --version", "gh me", "env | grep -c GH_")
    assert questions == ["Use the credential gh:hub.test"]
    assert user.outputs[1] == "far away" and user.outputs[2].startswith("0\n")
    assert [headers["Authorization"] for headers in far.headers] == [f"token {TOKEN}"]
    assert user.attended(daemon, "deny", "curl http://hub.test/") == ["Connect to hub.test"]
    assert user.unattended("gh me", flags=["--allow", "Credential(gh)"]) == ["far away"]
    assert "Credential(gh:hub.test)" in user.unattended("gh me", flags=["--allow", "Bash"])[0]


@pytest.mark.parametrize("form", ["openpgp", "ssh"])
def test_a_commit_is_signed_though_the_key_stays_hidden(user, scratch, request, form):
    if form == "ssh":
        need("ssh-keygen")
        sh(scratch, "mkdir .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
        sh(scratch, 'echo "test@example.com $(cat .ssh/id_ed25519.pub)" >signers')
        scratch.git("config", "--global", "user.signingKey", "~/.ssh/id_ed25519.pub")
        scratch.git("config", "--global", "gpg.ssh.allowedSignersFile", "~/signers")
    else:
        need("gpg")
        request.addfinalizer(lambda: sh(scratch, "gpgconf --kill gpg-agent"))
        sh(
            scratch,
            "gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' ed25519",
        )
    scratch.git("config", "--global", "gpg.format", form)
    scratch.git("config", "--global", "commit.gpgSign", "true")
    assert "--allow 'Credential(signing)'" in user.unattended(COMMIT)[0]
    scratch.write("look.sh", "cat ~/.ssh/id_ed25519 ~/.gnupg/private-keys-v1.d/*")
    commands = (COMMIT, "git log --format=%G?", "sh look.sh")
    _, checked, looked = user.unattended(*commands, flags=["--allow", "Credential(signing)"])
    assert checked == scratch.git("log", "--format=%G?") == "G\n"
    assert "Permission denied" in looked


def test_a_push_over_ssh_runs_only_gits_own_command(user, scratch, far, request):
    need("sshd")
    home = scratch.home
    sh(scratch, "mkdir -p .ssh /run/sshd; git init -q --bare ../remote.git")
    sh(scratch, "for k in id host; do ssh-keygen -q -t ed25519 -N '' -f .ssh/$k; done")
    options = f"-f /dev/null -h {home}/.ssh/host -o AuthorizedKeysFile={home}/.ssh/id.pub"
    with far.there():
        argv = [shutil.which("sshd"), "-D", *options.split(), "-o", "StrictModes=no"]
        server = subprocess.Popen(argv)
    request.addfinalizer(lambda: (server.terminate(), server.wait()))
    for _ in range(500):
        with socket.socket() as probe:
            if not probe.connect_ex((ADDRESS, 22)):
                break
        time.sleep(0.01)
    own = f"-F /dev/null -i {home}/.ssh/id -o UserKnownHostsFile={home}/.ssh/known"
    scratch.git("config", "--global", "core.sshCommand", f"ssh {own} -o StrictHostKeyChecking=no")
    scratch.git("remote", "add", "origin", f"git.test:{scratch.folder}/remote.git")
    scratch.write("other.sh", "eval $GIT_SSH_COMMAND git.test touch $HOME/ran")
    commands = (f"{COMMIT} && git push -q origin main", "git ls-remote -q", "sh other.sh")
    questions = user.attended(user.daemon(), "allow_session", *commands)
    assert questions == ["Use the credential ssh:git.test"]
    assert user.outputs[1].split() == [scratch.git("rev-parse", "HEAD").strip(), "refs/heads/main"]
    assert "only git's own fetch and push" in user.outputs[2] and not (home / "ran").exists()


def test_an_installer_gets_only_its_mirrors_entry_of_netrc(user, scratch, far):
    entries = [
        f"machine {h}.test login ann password {TOKEN}{x}" for h, x in (("m", ""), ("n", "x"))
    ]
    scratch.write(scratch.home / ".netrc", "\n".join(entries))
    scratch.write(scratch.home / ".cargo/config.toml", 'index = "sparse+http://m.test/"')
    scratch.write("pip", "#!/bin/sh\ncut -d' ' -f2 $NETRC; curl -fsS --netrc-file $NETRC m.test/p")
    (scratch.project / "pip").chmod(0o755)
    far.pages["/p"] = behind_login(b"package")
    daemon = user.daemon()
    asked = ["Use the credential netrc:m.test"]
    assert user.attended(daemon, "allow_once", "./pip install p", "ls $TMPDIR") == asked
    assert user.outputs[0] == "m.test\npackage" and "netrc" not in user.outputs[1]

    scratch.write("build.sh", "curl -fsS --netrc-file ${NETRC:-/dev/null} m.test/p")
    assert user.attended(daemon, "allow_once", "sh build.sh", "sh build.sh") == asked
    assert "run it again" in user.outputs[0] and user.outputs[1] == "package"


def test_a_request_without_the_sessions_token_is_not_served(user, scratch):
    scratch.write(scratch.home / ".netrc", f"machine git.test login ann password {TOKEN}\n")
    wrong = "LURUS_CREDENTIALS=${LURUS_CREDENTIALS%:*}:wrong"
    scratch.write("fill.sh", f"echo url=http://git.test | {wrong} git credential fill")
    flags = ["--allow-host", "git.test", "--allow", "Credential(git)"]
    [output] = user.unattended("sh fill.sh", flags=flags)
    assert "password=" not in output and "[Exit code 128.]" in output
