"""A child process that prints a cloud's credentials, as the vendor's own library finds them.

The libraries block, take long to import and start programs of their own, so the daemon keeps
them at arm's length. It passes the cloud's name and, for AWS, a profile.
"""

from __future__ import annotations

import json
import sys
from datetime import UTC
from typing import Any


def bedrock(profile: str) -> dict[str, Any]:
    from botocore.session import Session

    session = Session(profile=profile or None)
    if not (found := session.get_credentials()):
        raise LookupError("there are none in the environment, the profile or a role")
    frozen = found.get_frozen_credentials()
    return {
        "key": frozen.secret_key,
        "key_id": frozen.access_key,
        "session": frozen.token,
        "region": session.get_config_variable("region"),
    }


def vertex(profile: str) -> dict[str, Any]:
    import google.auth
    from google.auth.transport.requests import Request

    found: Any
    found, project = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    found.refresh(Request())
    return {
        "key": found.token,
        "expires": found.expiry and found.expiry.replace(tzinfo=UTC).timestamp(),
        "project": project or getattr(found, "quota_project_id", None),
    }


def azure(profile: str) -> dict[str, Any]:
    from azure.identity import DefaultAzureCredential

    token = DefaultAzureCredential().get_token("https://ai.azure.com/.default")
    return {"key": token.token, "expires": token.expires_on}


if __name__ == "__main__":
    try:
        find = {"bedrock": bedrock, "vertex": vertex, "azure": azure}[sys.argv[1]]
        json.dump(find(sys.argv[2]), sys.stdout)
    except Exception as error:  # each library, and each of its sources, has errors of its own
        sys.exit(" ".join(str(error).split()))
