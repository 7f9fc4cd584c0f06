"""Opens an address in the user's browser, where there is one."""

import os
import sys
import threading
import webbrowser


def open_browser(url: str) -> None:
    # Without a display, `webbrowser` would start a text browser that takes over the terminal.
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # it may block
