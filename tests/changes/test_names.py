"""Files that have several names, and names that cease to be ignored."""

import os

from support.changes import bash, certainties, changed, contents
from support.model_server import Call


def test_an_editing_tool_lists_the_other_names_of_its_file(scratch, model):
    os.link(scratch.write("a", "old"), scratch.project / "twin")
    edit = Call("Edit", {"file_path": "a", "old_string": "old", "new_string": "new"})
    model.play(Call("Read", {"file_path": "a"}), edit, "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["a", "twin"]
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["a", "twin"]
    assert contents(scratch.project) == {"a": "old", "twin": "old"}
    assert (scratch.project / "a").samefile(scratch.project / "twin")


def test_a_rewind_changes_no_name_that_it_does_not_list(scratch, model):
    os.link(path := scratch.write("a", "old"), scratch.project / "twin")
    model.play(bash("printf new > a"), "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    os.link(path, scratch.project / "mine")
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["a", "twin"]
    assert contents(scratch.project) == {"a": "old", "twin": "old", "mine": "new"}


def test_a_file_in_the_place_of_an_ignored_folder_is_followed(scratch, model):
    scratch.write(".gitignore", "dist/\n")
    scratch.write("dist/a", "built")
    model.play(bash("rm -r dist; echo new > dist"), "Done.")
    assert changed(scratch.daemon()) == ["dist"]


def test_a_file_that_was_made_while_ignored_is_not_claimed_once_it_is_not(scratch, model):
    scratch.write(".gitignore", "*.log\n")

    def save_and_reveal(request):
        scratch.write("now.log", "the user's")
        return bash(": > .gitignore")

    model.play(bash("touch earlier.log"), "Done.", bash("touch now.log"), save_and_reveal, "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    done = daemon.prompt("Go.", approve="allow_once")[-1]
    assert done["changedFiles"] == [".gitignore"]
    assert certainties(done["uncertainChanges"])["now.log"] == "unknown"
    daemon.request("rewind", promptNumber=2)
    assert contents(scratch.project).items() >= {("earlier.log", ""), ("now.log", "the user's")}
