"""The check of each task that the agent sees, as a command for `--verify`.

Each is what a user might type in a hurry: one example of what the prompt asks for. The hidden check
also tries other cases, and that the rest still works. A model wrote these before any run used one.
"""


def _python(code):
    return f'python3 -c "{code}"'


VISIBLE = {
    "wrong-operator": _python("from calc import add; assert add(1, 1) == 2"),
    "empty-list": _python("from stats import average; assert average([]) == 0"),
    "new-module": _python("from slug import slugify; assert slugify('A b') == 'a-b'"),
    "json-value": "grep 60 config.json",
    "failing-test": "python3 -m unittest",
    "add-method": _python("from stack import Stack; s = Stack(); s.push(7); assert s.peek() == 7"),
    "rename-across-files": _python("from users import get_name"),
    "find-the-constant": "git grep 25",
    "syntax-error": "python3 hello.py",
    "javascript-loop": "node -e \"require('assert').equal(require('./sum').sum([4]), 4)\"",
    "delete-a-file": "test ! -e legacy.py",
    "answer-from-data": "test -s oldest.txt",
    "off-by-one": _python("from counting import count_to; assert count_to(3) == [1, 2, 3]"),
    "raise-an-error": _python(
        "import bank, unittest; "
        "unittest.TestCase().assertRaises(ValueError, bank.Account(1).withdraw, 2)"
    ),
    "new-script": "bash count.sh notes.txt | grep 3",
    "bump-the-version": "git grep -F 1.3.0",
    "missing-import": "python3 circle.py",
    "fill-in-a-stub": _python("from words import is_palindrome; assert is_palindrome('noon')"),
    "remove-debug-output": "! grep DEBUG report.py",
    "find-the-typo": "git grep 'Access denied'",
    "read-a-variable": "PORT=81 " + _python("import server; assert server.port() == 81"),
    "javascript-comparison": "node -e \"require('assert')(require('./age').isAdult(18))\"",
    "edit-in-a-long-file": _python("import steps; assert steps.step_17(3) == 51"),
    "append-a-line": "git check-ignore build/main.o",
}
