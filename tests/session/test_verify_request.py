"""The request `verify`, which runs a check with no prompt."""

from support.processes import eventually


def test_a_check_runs_in_its_folder_masked_and_leaves_no_session(scratch, model):
    scratch.write(".env", "API_TOKEN=Zq8vN2xLp4Rt7Kw9Bc3Hy6Md\n")
    scratch.write("sub/a.txt", "Zq8vN2xLp4Rt7Kw9Bc3Hy6Md here\n")
    daemon = scratch.daemon("--no-session")
    report = daemon.request("verify", command="cat a.txt", cwd="sub")
    assert (report["passed"], "here" in report["output"]) == (True, True)
    assert "Zq8v" not in report["output"]
    report = daemon.request("verify", command="sleep 600", timeoutSeconds=0.01)
    assert (report["passed"], "Timed out" in report["output"]) == (False, True)
    assert daemon.request("verify", command="a\0")["code"] == "invalid_request"
    assert daemon.request("verify", command="true", cwd="gone")["code"] == "not_found"
    assert (daemon.request("session_list")["sessions"], model.requests) == ([], [])


def test_a_check_holds_up_no_prompt(scratch, model):
    daemon = scratch.daemon()
    waits = "touch began; until [ -e go ]; do sleep 0.02; done"
    daemon.send("verify", command=waits)
    assert eventually((scratch.project / "began").exists)
    daemon.prompt("Hello")
    scratch.write("go", "")
    assert daemon.next("result")["passed"]
