"""What the model knows before its first call."""

import pytest
import trio

from lurus_server.project import orientation
from support.model_server import Call


def system_of(request):
    return request.body["messages"][0]["content"]


def bash_parameters(request):
    [bash] = [each for each in request.body["tools"] if each["function"]["name"] == "Bash"]
    return bash["function"]["parameters"]["properties"]


@pytest.fixture
def project(scratch):
    scratch.lengthen("project.orientation", _STATUS_SECONDS=20)
    for name in ("src/a.py", "README.md", "private/plan.txt"):
        scratch.write(name, "one\n")
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "Start")
    scratch.git("switch", "-qc", "fix-login")
    scratch.write("src/a.py", "two\n")
    scratch.write("odd\nname", "")


def test_the_branch_the_uncommitted_files_and_the_top_of_the_tree(scratch, model, project):
    scratch.daemon().prompt("Hi.")
    assert system_of(model.requests[0]).endswith(
        'Git branch: fix-login\nUncommitted: M src/a.py, "?? odd\\012name"\n'
        'Files: README.md, "odd\\012name", private/, src/'
    )


def test_it_stays_as_it_was_so_that_the_cache_holds(scratch, model, project):
    model.play(Call("Write", {"file_path": "new.txt", "content": ""}), "Done.")
    first = scratch.daemon()
    first.prompt("Go.", approve="allow_once")
    first.finish()
    scratch.daemon("--continue").prompt("More.")
    assert len({system_of(request) for request in model.requests}) == 1


def test_rules_and_no_project_config_hide_names(scratch, model, project):
    scratch.daemon("--deny", "Read(private/**)").prompt("Hi.")
    scratch.daemon("--no-project-config", "--mode", "ask").prompt("Hi.")
    ruled, bare = map(system_of, model.requests)
    assert "README.md" in ruled and "private/" not in ruled
    assert "README.md" not in bare and "fix-login" not in bare


def test_no_filter_of_the_repository_runs(scratch, model, project):
    scratch.write(".gitattributes", "* filter=x\n")
    scratch.git("config", "filter.x.clean", f"touch {scratch.folder}/ran; cat")
    scratch.daemon().prompt("Hi.")
    assert "M src/a.py" in system_of(model.requests[0])
    assert not (scratch.folder / "ran").exists()


def test_an_unattended_run_is_offered_nothing_that_needs_a_person(scratch, model):
    sandbox = scratch.daemon().prompt("Hi.")[1]["sandbox"]
    scratch.run("chat", "--trust", "Hi.")
    attended, unattended = model.requests
    assert "The user is there" in system_of(attended) and "Nobody is there" in system_of(unattended)
    assert ("unsandboxed" in bash_parameters(attended)) == (sandbox != "none")
    assert "unsandboxed" not in bash_parameters(unattended)


async def test_sessions_that_begin_together_share_a_status_but_get_no_stale_one(
    scratch, project, monkeypatch
):
    runs, answers, ask_git = [], [], orientation._ask_git

    async def ask_then_edit(root):
        runs.append(entries := await ask_git(root))
        if len(runs) == 1:  # while the first is still under way
            scratch.write("late", "")
            for _ in range(5):
                await nursery.start(begin)
        return entries

    async def begin(task_status):
        task_status.started()
        answers.append("?? late" in await orientation._status(scratch.project))

    monkeypatch.setattr(orientation, "_ask_git", ask_then_edit)
    async with trio.open_nursery() as nursery:
        await nursery.start(begin)
    assert (len(runs), answers) == (2, [False] + [True] * 5)
