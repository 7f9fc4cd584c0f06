"""The tasks. A model wrote them, and fixed the two halves before any model had tried one.

A check is Python that runs in the project after the agent has finished; the agent never sees it.
`solution` gives the files of one right answer, with None for a file that goes.
"""

from typing import NamedTuple


class Task(NamedTuple):
    name: str
    prompt: str
    files: dict
    check: str
    solution: dict


_AVERAGE = "def average(numbers):\n    return sum(numbers) / len(numbers)\n"
_LEAP = "def is_leap(year):\n    return year % 4 == 0\n"
_LEAP_TEST = """\
import unittest

from dates import is_leap


class Leap(unittest.TestCase):
    def test_centuries(self):
        self.assertFalse(is_leap(1900))
        self.assertTrue(is_leap(2000))
"""
_STACK = """\
class Stack:
    def __init__(self):
        self.items = []

    def push(self, item):
        self.items.append(item)

    def pop(self):
        return self.items.pop()
"""
_ACCOUNT = """\
class Account:
    def __init__(self, balance=0):
        self.balance = balance

    def deposit(self, amount):
        self.balance += amount

    def withdraw(self, amount):
        self.balance -= amount
"""
_REPORT = """\
def total(rows):
    print("DEBUG rows", rows)
    result = 0
    for row in rows:
        print("DEBUG row", row)
        result += row["amount"]
    return result


def show(rows):
    print("Total:", total(rows))
"""
_PORT = "import os\n\n\ndef port():\n    return 8080\n"
_FILLER = "".join(f"def step_{n}(x):\n    return x + {n}\n\n\n" for n in range(40))


def _fixed(name, prompt, path, text, old, new, check, **more):
    """A task whose solution replaces `old` with `new` in one file."""
    return Task(name, prompt, {path: text, **more}, check, {path: text.replace(old, new)})


TUNING = [
    _fixed(
        "wrong-operator",
        "add() in calc.py gives the wrong result. Fix it.",
        "calc.py",
        "def add(a, b):\n    return a - b\n\n\ndef sub(a, b):\n    return a - b\n",
        "def add(a, b):\n    return a - b",
        "def add(a, b):\n    return a + b",
        "from calc import *\nassert (add(2, 3), sub(5, 3)) == (5, 2)",
    ),
    _fixed(
        "empty-list",
        "average() in stats.py crashes on an empty list. Make it return 0 for one.",
        "stats.py",
        _AVERAGE,
        "len(numbers)",
        "len(numbers) if numbers else 0",
        "from stats import *\nassert (average([]), average([2, 4])) == (0, 3)",
    ),
    Task(
        "new-module",
        "Create slug.py with a function slugify(text) that lowercases the text and joins its "
        "words with hyphens.",
        {"README.md": "# Blog tools\n"},
        "from slug import slugify\nassert slugify('Hello Big World') == 'hello-big-world'",
        {"slug.py": "def slugify(text):\n    return '-'.join(text.lower().split())\n"},
    ),
    _fixed(
        "json-value",
        "Set the timeout to 60 in config.json.",
        "config.json",
        '{\n  "host": "localhost",\n  "timeout": 30,\n  "retries": 3\n}\n',
        "30",
        "60",
        "import json\n"
        "assert json.load(open('config.json')) == dict(host='localhost', timeout=60, retries=3)",
    ),
    _fixed(
        "failing-test",
        "`python3 -m unittest` fails. Fix the code, not the test.",
        "dates.py",
        _LEAP,
        "== 0",
        "== 0 and (year % 100 != 0 or year % 400 == 0)",
        "from dates import *\nassert list(map(is_leap, (1900, 2000, 2023, 2024))) == [0, 1, 0, 1]",
        **{"test_dates.py": _LEAP_TEST},
    ),
    _fixed(
        "add-method",
        "Add a peek() method to Stack in stack.py. It returns the top item without removing it.",
        "stack.py",
        _STACK,
        "    def pop",
        "    def peek(self):\n        return self.items[-1]\n\n    def pop",
        "from stack import Stack\ns = Stack(); s.push(1); s.push(2)\n"
        "assert (s.peek(), s.pop(), s.peek()) == (2, 2, 1)",
    ),
    Task(
        "rename-across-files",
        "Rename the function get_nm to get_name everywhere in this project.",
        {
            "users.py": "def get_nm(user):\n    return user['name']\n",
            "greet.py": "from users import get_nm\n\n\ndef hi(user):\n    return get_nm(user)\n",
        },
        "import users, greet\nassert greet.hi({'name': 'A'}) == users.get_name({'name': 'A'})\n"
        "assert not hasattr(users, 'get_nm')",
        {
            "users.py": "def get_name(user):\n    return user['name']\n",
            "greet.py": "from users import get_name as hi\n",
        },
    ),
    _fixed(
        "find-the-constant",
        "The upload limit is 10 MB. Raise it to 25 MB.",
        "app/limits.py",
        "MAX_UPLOAD_MB = 10\nMAX_USERS = 10\n",
        "MB = 10",
        "MB = 25",
        "from app.limits import *\nassert (MAX_UPLOAD_MB, MAX_USERS) == (25, 10)",
        **{"app/views.py": "from app import limits\n", "README.md": "# Files\n"},
    ),
    _fixed(
        "syntax-error",
        "`python3 hello.py` stops with an error. Make it run.",
        "hello.py",
        "def main()\n    print('hello')\n\n\nmain()\n",
        "def main()",
        "def main():",
        "import subprocess, sys\n"
        "assert subprocess.check_output([sys.executable, 'hello.py']).strip() == b'hello'",
    ),
    _fixed(
        "javascript-loop",
        "sum() in sum.js skips the first element. Fix it.",
        "sum.js",
        "exports.sum = function (xs) {\n  let total = 0;\n"
        "  for (let i = 1; i < xs.length; i++) total += xs[i];\n  return total;\n};\n",
        "i = 1",
        "i = 0",
        "import subprocess\ncode = 'require(\"./sum\").sum([5, 2])'\n"
        "assert subprocess.check_output(['node', '-p', code]) == b'7\\n'",
    ),
    Task(
        "delete-a-file",
        "Delete the unused file legacy.py.",
        {"legacy.py": "OLD = 1\n", "main.py": "print('hi')\n"},
        "import os\nassert not os.path.exists('legacy.py') and os.path.exists('main.py')",
        {"legacy.py": None},
    ),
    Task(
        "answer-from-data",
        "Write the name of the oldest person in people.csv to oldest.txt.",
        {"people.csv": "name,age\nInes,34\nTomas,71\nYuki,58\n"},
        "assert open('oldest.txt').read().strip() == 'Tomas'",
        {"oldest.txt": "Tomas\n"},
    ),
]

HELD_OUT = [
    _fixed(
        "off-by-one",
        "count_to(3) in counting.py should return [1, 2, 3]. Fix it.",
        "counting.py",
        "def count_to(n):\n    return list(range(1, n))\n",
        "1, n",
        "1, n + 1",
        "from counting import *\nassert (count_to(3), count_to(0)) == ([1, 2, 3], [])",
    ),
    _fixed(
        "raise-an-error",
        "In bank.py, withdraw() must raise ValueError if the amount is more than the balance.",
        "bank.py",
        _ACCOUNT,
        "        self.balance -=",
        "        if amount > self.balance:\n            raise ValueError\n        self.balance -=",
        "from bank import Account\na = Account(5); a.deposit(1); a.withdraw(6)\n"
        "try:\n    a.withdraw(1)\nexcept ValueError:\n    assert a.balance == 0\n"
        "else:\n    assert False",
    ),
    Task(
        "new-script",
        "Write a shell script count.sh that prints the number of lines of the file given as its "
        "first argument.",
        {"notes.txt": "a\nb\nc\n"},
        "import subprocess\nopen('x.txt', 'w').write('1\\n' * 7)\n"
        "assert b'7' in subprocess.check_output(['bash', 'count.sh', 'x.txt'])",
        {"count.sh": 'wc -l < "$1"\n'},
    ),
    _fixed(
        "bump-the-version",
        "Bump this package's version to 1.3.0.",
        "pyproject.toml",
        '[project]\nname = "shop"\nversion = "1.2.4"\ndependencies = ["requests>=2.1.0"]\n',
        "1.2.4",
        "1.3.0",
        "import tomllib\np = tomllib.load(open('pyproject.toml', 'rb'))['project']\n"
        "assert p == dict(name='shop', version='1.3.0', dependencies=['requests>=2.1.0'])",
    ),
    _fixed(
        "missing-import",
        "`python3 circle.py` fails. Fix it.",
        "circle.py",
        "def area(r):\n    return math.pi * r * r\n\n\nprint(round(area(2), 2))\n",
        "def area",
        "import math\n\n\ndef area",
        "import subprocess, sys\n"
        "assert subprocess.check_output([sys.executable, 'circle.py']).strip() == b'12.57'",
    ),
    _fixed(
        "fill-in-a-stub",
        "Implement is_palindrome in words.py as its docstring says.",
        "words.py",
        'def is_palindrome(text):\n    """Say if text reads the same backwards, in any case."""\n'
        "    raise NotImplementedError\n",
        "raise NotImplementedError",
        "return text.lower() == text.lower()[::-1]",
        "from words import *\nassert is_palindrome('Level') and not is_palindrome('Lever')",
    ),
    Task(
        "remove-debug-output",
        "Remove the DEBUG prints from report.py.",
        {"report.py": _REPORT},
        "import contextlib, io, report\nwith contextlib.redirect_stdout(io.StringIO()) as out:\n"
        "    report.show([{'amount': 2}, {'amount': 3}])\nassert out.getvalue() == 'Total: 5\\n'",
        {"report.py": "".join(x for x in _REPORT.splitlines(True) if "DEBUG" not in x)},
    ),
    _fixed(
        "find-the-typo",
        "Users see the misspelt message 'Acess denied'. Correct it.",
        "src/auth/messages.py",
        "DENIED = 'Acess denied'\nWELCOME = 'Welcome'\n",
        "Acess",
        "Access",
        "from src.auth.messages import *\nassert (DENIED, WELCOME) == ('Access denied', 'Welcome')",
        **{"src/auth/login.py": "from src.auth import messages\n", "src/main.py": "pass\n"},
    ),
    _fixed(
        "read-a-variable",
        "Make port() in server.py return the PORT environment variable as an int, or 8080 if it "
        "is not set.",
        "server.py",
        _PORT,
        "8080",
        "int(os.environ.get('PORT', 8080))",
        "import os, server\nos.environ.pop('PORT', None)\nassert server.port() == 8080\n"
        "os.environ['PORT'] = '9'\nassert server.port() == 9",
    ),
    _fixed(
        "javascript-comparison",
        "In age.js, isAdult(18) should be true. Fix it.",
        "age.js",
        "function isAdult(age) {\n  return age > 18;\n}\n\nmodule.exports = { isAdult };\n",
        ">",
        ">=",
        "import subprocess\ncode = '[17, 18].map(require(\"./age\").isAdult).join()'\n"
        "assert subprocess.check_output(['node', '-p', code]) == b'false,true\\n'",
    ),
    _fixed(
        "edit-in-a-long-file",
        "step_17 in steps.py should multiply by 17 instead of adding it.",
        "steps.py",
        _FILLER,
        "x + 17",
        "x * 17",
        "import steps\nresults = [getattr(steps, f'step_{n}')(2) for n in range(40)]\n"
        "assert results == [34 if n == 17 else n + 2 for n in range(40)]",
    ),
    Task(
        "append-a-line",
        "Make git ignore the build folder too.",
        {".gitignore": "*.pyc\n.venv/\n", "main.py": "print('hi')\n"},
        "import subprocess\nnames = ['build/a.o', 'a.pyc', '.venv/x']\n"
        "out = subprocess.run(['git', 'check-ignore', 'main.py', *names], capture_output=True)\n"
        "assert out.stdout.decode().split() == names",
        {".gitignore": "*.pyc\n.venv/\nbuild/\n"},
    ),
]

HALVES = {"tuning": TUNING, "held-out": HELD_OUT}
