"""Finds the secrets in a change that is about to leave this machine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from lurus_server.core.sensitive import is_secret_name, is_test_data
from lurus_server.secrets.masking import Secrets
from lurus_server.secrets.values import names_secret, private_key_lines


def files_with_secrets(added: Mapping[str, str], root: Path) -> list[str]:
    """Return the paths that are a secret file's, or whose added text holds a secret.

    Test data may have made-up keys, but no secret of our variables or of the project's files.
    """
    secrets = Secrets()
    # By name, since a CI job's other variables hold random values too, such as the commit.
    secrets.add_variables({name: value for name, value in os.environ.items() if names_secret(name)})
    for scan in secrets.scan_folders(root):
        scan.join()

    def holds_secret(path: str, text: str) -> bool:
        if is_test_data(path):
            return secrets.holds_known_value(text)
        has_key = any(private_key_lines(text))
        return is_secret_name(os.path.basename(path)) or has_key or secrets.mask(text) != text

    return [path for path, text in added.items() if holds_secret(path, text)]
