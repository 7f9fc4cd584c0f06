"""What the tests must do otherwise on a Mac."""

import sys

import pytest

IS_MAC = sys.platform == "darwin"
# The tests' commands are written for GNU's programs: `brew install coreutils gnu-sed`.
_HOMEBREW = ("opt/coreutils/libexec/gnubin", "opt/gnu-sed/libexec/gnubin", "bin")
PACKAGE_FOLDERS = [
    f"{prefix}/{folder}"
    for prefix in (("/opt/homebrew", "/usr/local") if IS_MAC else ())
    for folder in _HOMEBREW
]
# APFS refuses a name that is not UTF-8.
ODD_NAME = "café" if IS_MAC else "caf\udce9"
needs_any_bytes_in_names = pytest.mark.skipif(IS_MAC, reason="names must be UTF-8 on a Mac")
