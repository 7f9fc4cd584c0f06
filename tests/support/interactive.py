"""Two real programs that wait for keys: a debugger and a menu."""

import sys

from support.model_server import Call

SUM = "total = 6 * 7\nprint('the total is', total)\n"
MENU = """
import curses
COLOURS = ["red", "green", "blue"]
def menu(screen):
    chosen = 0
    while True:
        for row, name in enumerate(COLOURS):
            screen.addstr(row, 0, name, curses.A_REVERSE if row == chosen else 0)
        if (key := screen.getch()) == 10:
            return chosen
        chosen += key == curses.KEY_DOWN
print("You chose", COLOURS[curses.wrapper(menu)])
"""


def allow_slow_programs(scratch):
    """Have a terminal's program count as waiting only at a prompt, however slowly it starts."""
    scratch.lengthen("environment.shell.terminal", _SECONDS_OF_SILENCE=20)
    scratch.lengthen("environment.shell.jobs", _SECONDS_FOR_AN_ANSWER=20)


def start_both(scratch, model):
    """Have the next prompt leave pdb as job 1 and the menu as job 2."""
    allow_slow_programs(scratch)
    scratch.write("sum.py", SUM)
    scratch.write("menu.py", MENU)
    commands = (f"{sys.executable} -m pdb sum.py", f"{sys.executable} menu.py")
    calls = (Call("Bash", {"command": each, "tty": True}) for each in commands)
    model.play(*calls, "Up.", "Up.")  # an unattended run is reminded of its jobs
