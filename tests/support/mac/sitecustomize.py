"""Makes lurus take this machine for a Mac, whose own files are in the folder LURUS_TEST_MAC.

Only lurus and platformdirs are told so, since other libraries would load Apple's frameworks.
"""

import os
import runpy
import subprocess
import sys

runpy.run_path(os.path.join(os.path.dirname(__file__), "../tap/sitecustomize.py"))

_MAC = os.environ.get("LURUS_TEST_MAC")
_PROGRAMS = {
    "/usr/bin/sandbox-exec": f"{_MAC}/sandbox-exec",
    **{f"{folder}/bash": f"{_MAC}/bash" for folder in ("/bin", "/usr/bin", "/usr/local/bin")},
}


class _System(type(sys)):
    @property
    def platform(self):
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return "darwin" if asker.startswith(("lurus", "platformdirs")) else vars(self)["platform"]


class _Popen(subprocess.Popen):
    def __init__(self, arguments, **options):
        super().__init__([_PROGRAMS.get(each, each) for each in arguments], **options)


def _confstr(name, real=os.confstr):
    return f"{_MAC}/T/" if name == 65537 else real(name)


def _redirected(real):
    return lambda path, *rest, **options: real(_PROGRAMS.get(path, path), *rest, **options)


if _MAC:
    os.access, os.path.isfile = _redirected(os.access), _redirected(os.path.isfile)
    sys.__class__, subprocess.Popen, os.confstr = _System, _Popen, _confstr
