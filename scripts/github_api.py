"""Cut what the bot uses out of GitHub's API description, whose package unpacks to 416 MB.

    uv run scripts/github_api.py VERSION    # of the npm package @octokit/openapi

The result is tests/support/github_api.json.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

TARGET = Path(__file__).resolve().parent.parent / "tests/support/github_api.json"
REPO = "/repos/{owner}/{repo}"
PULL = f"{REPO}/pulls/{{pull_number}}"
USED = {
    "/user": ["get"],
    f"{REPO}/actions/jobs/{{job_id}}/logs": ["get"],
    f"{REPO}/actions/runs/{{run_id}}/jobs": ["get"],
    f"{REPO}/collaborators/{{username}}/permission": ["get"],
    f"{REPO}/commits": ["get"],
    f"{REPO}/issues/comments/{{comment_id}}": ["patch"],
    f"{REPO}/issues/{{issue_number}}/comments": ["get", "post"],
    f"{REPO}/pulls": ["get", "post"],
    f"{REPO}/pulls/comments/{{comment_id}}": ["patch"],
    PULL: ["get"],
    f"{PULL}/comments": ["get"],
    f"{PULL}/comments/{{comment_id}}/replies": ["post"],
    f"{PULL}/reviews": ["get", "post"],
}


def download(package: str) -> tuple[Any, str]:
    """Return the description and its licence."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            files = map(
                archive.extractfile, ("package/generated/api.github.com.json", "package/LICENSE")
            )
            description, licence = (file.read() for file in files if file)
    return json.loads(description), licence.decode()


def request_of(api: Any, operation: Any) -> dict[str, Any]:
    shared = api["components"]["parameters"]
    parameters = [
        shared.get(each.get("$ref", "").rpartition("/")[2], each)
        for each in operation.get("parameters", ())
    ]
    request = {
        "query": {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
    }
    if body := operation.get("requestBody"):
        request["body"] = body["content"]["application/json"]["schema"]
    return request


def main(version: str) -> None:
    api, licence = download(package := f"@octokit/openapi@{version}")
    paths = {
        path: {method: request_of(api, api["paths"][path][method]) for method in methods}
        for path, methods in USED.items()
    }
    source = f"{api['info']['title']}, from {package}, cut by scripts/github_api.py"
    excerpt = {"source": source, "licence": licence, "paths": paths}
    TARGET.write_text(json.dumps(excerpt, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
