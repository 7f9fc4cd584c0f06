"""Changes to files on a file system that ignores case."""

import os

from support.model_server import Call


def test_a_rename_by_case_is_listed_and_rewound(scratch, model, caseless):
    scratch.write("Src/readme", "text\n")
    assert (caseless / "SRC/README").read_text() == "text\n"
    scratch.git("add", ".")
    model.play(Call("Bash", {"command": "git mv Src/readme Src/README"}), "Done.")
    daemon = scratch.daemon()
    done = daemon.prompt("Go.", approve="allow_once")[-1]
    assert os.listdir(caseless / "src") == ["README"]
    assert done["changedFiles"] == ["Src/README", "Src/readme"]

    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert os.listdir(caseless / "src") == ["readme"]
    assert (caseless / "Src/readme").read_text() == "text\n"


def test_a_folder_that_cannot_get_its_old_case_back_keeps_its_files(scratch, model, caseless):
    scratch.write("src/a", "text")
    model.play(Call("Bash", {"command": "mv src moving; mv moving Src"}), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")
    scratch.write("Src/mine", "the user's")
    rewound = daemon.request("rewind", promptNumber=1, force=True)
    assert rewound["restored"] == []
    assert {each["path"] for each in rewound["skipped"]} == {"src", "src/a", "Src/a"}
    assert sorted(os.listdir(caseless / "Src")) == ["a", "mine"]


def test_a_file_in_a_folders_place_is_followed_under_its_own_case_alone(scratch, model, caseless):
    scratch.write("src/a", "text")
    daemon = scratch.daemon()
    for command in ("rm -r src; echo 1 > Src", "echo 22 > Src"):
        model.play(Call("Bash", {"command": command}), "Done.")
        done = daemon.prompt("Go.", approve="allow_once")[-1]
    assert done["changedFiles"] == ["Src"]
