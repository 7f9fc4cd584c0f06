import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.daemon import of_kind
from support.model_network import private_authority
from support.model_server import Call, ModelServer

HTML = {"Content-Type": "text/html"}
PAGE = """<html><head><meta charset="iso-8859-1"><title>Guide</title><script>NOISE</script></head>
<body><nav>NOISE</nav><main><h2>Café<a href="#x">¶</a></h2><p>See <a href="../api">the_api</a>.
<img src="data:image/png;base64,NOISE" alt=""></p><pre><code>a &lt; b
  c</code></pre><table><tr><th>k<tr><td>v</table><ul><li>1<li>2</ul></main><footer>NOISE</footer>"""


class Site(ThreadingHTTPServer):
    """Serves `pages`, by path or, as the user's proxy, by whole URL."""

    def __init__(self):
        self.pages, self.asked, self.hung = {}, [], threading.Event()
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/hang":
            self.server.hung.set()
            self.rfile.read()
            return
        status, headers, body = self.server.pages.get(self.path, (404, HTML, b"<p>Not here"))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def redirect(location):
    return 302, {"Location": location}, b""


def test_a_page_comes_as_markdown(site, tools):
    site.pages["/old"] = redirect("/docs/v2/guide")
    body = gzip.compress(PAGE.encode("latin-1"))
    site.pages["/docs/v2/guide"] = 200, HTML | {"Content-Encoding": "gzip"}, body
    assert tools.ok("WebFetch", url=f"{site.url}/old", prompt="What?") == (
        f"[Redirected to {site.url}/docs/v2/guide]\n# Guide\n\n## Café\n\n"
        f"See [the_api]({site.url}/docs/api).\n\n```\na < b\n  c\n```\n\n| k |\n| --- |\n| v |"
        "\n\n- 1\n- 2"
    )


def refresh(content):
    return 200, HTML, f'<meta http-equiv="refresh" content="{content}"><p>Wait'.encode()


def test_a_refresh_is_followed_only_if_the_page_does_not_stay(site, tools):
    site.pages |= {
        "/moved": refresh("0; URL='new'"),
        "/new": (200, {"Content-Type": "text/plain; charset=gb2312"}, "镕".encode("gbk")),
        "/later": refresh("5; url=/new"),
        "/again": refresh("0; url=#top"),
    }
    moved, later, again = (
        tools.ok("WebFetch", url=f"{site.url}/{name}") for name in ("moved", "later", "again")
    )
    assert moved == f"[Redirected to {site.url}/new]\n镕"
    assert (later, again) == (f"[After 5 s, the page goes on to {site.url}/new]\nWait", "Wait")


def test_a_long_page_goes_on_in_a_file_without_secrets(secret, site, tools):
    text = "".join(f"line {n}\n" for n in range(1, 5000)) + secret
    site.pages["/"] = 200, {"Content-Type": "text/plain"}, text.encode()
    *_, last, note = tools.ok("WebFetch", url=site.url).split("\n")
    path, offset = re.search(r"are in (\S+)\. .*offset=(\d+)", note).groups()
    assert last == f"line {int(offset) - 1}"
    assert tools.ok("Read", file_path=path, offset=int(offset)).startswith(
        f"{offset}\tline {offset}"
    )
    with open(path) as file:
        assert file.read().endswith("line 4999\n[masked secret]")


def test_what_cannot_be_fetched_says_why(site, tools):
    site.pages |= {
        "/loop": redirect("/loop"),
        "/file": redirect("file:///nowhere"),
        "/zip": (200, {}, b"PK\0\0"),
        "/cut": (200, {"Content-Length": 99}, b"half"),
        "/large": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(21 << 20), 1)),
    }
    for url, problem in [
        (f"{site.url}/absent", "HTTP 404 Not Found\nNot here"),
        (f"{site.url}/loop", "more than 10 times"),
        (f"{site.url}/file", "does not start with https://"),
        (f"{site.url}/zip", "is binary"),
        (f"{site.url}/cut", "Cannot fetch"),
        (f"{site.url}/large", "over 20 MiB"),
        (site.url.replace("//", "//me:pw@"), "user name"),
        ("README.md", "does not start with https://"),
    ]:
        assert problem in tools.error("WebFetch", url=url)


def test_a_fetch_is_cancelled_at_once(site, scratch, model):
    model.play(Call("WebFetch", {"url": f"{site.url}/hang"}))
    daemon = scratch.daemon()
    daemon.send("prompt", text="go")
    assert site.hung.wait(30)
    daemon.send("cancel")
    assert daemon.next("done")["status"] == "cancelled"


A, B = "http://a.test/", "http://b.test/"


@pytest.mark.parametrize(
    ("flags", "answer", "questions", "reached", "status"),
    [
        ((), "deny", 1, [], "denied"),
        ((), "allow_once", 2, [A, B], "success"),
        (("--allow-host", "a.test"), "deny", 1, [A], "denied"),
        (("--allow", "WebFetch(domain:*.TEST)"), "deny", 0, [A, B], "success"),
        (("--allow", "WebFetch", "--deny", "Network(b.test)"), "deny", 0, [A], "denied"),
        (("--allow-host", "*", "--deny", "WebFetch(domain:b.test)"), "deny", 0, [A], "denied"),
        (("--allow-host", "*", "--deny", "WebFetch(domain:*)"), "deny", 0, [], "denied"),
        (("--allow-host", "*", "--mode", "ask"), "allow_once", 0, [], "denied"),
    ],
)
def test_each_host_is_judged(site, scratch, model, flags, answer, questions, reached, status):
    """The site stands in as the user's proxy, so no name is looked up."""
    site.pages |= {A: redirect(B), B: (200, {}, b"text")}
    model.play(Call("WebFetch", {"url": A}), "done")
    events = scratch.daemon(*flags, env={"http_proxy": site.url}).prompt("go", approve=answer)
    asked = of_kind(events, "approval_request")
    assert [each["category"] for each in asked] == ["network"] * questions
    assert (site.asked, of_kind(events, "tool_use_end")[0]["status"]) == (reached, status)


@pytest.mark.parametrize("lead_to", [redirect, lambda url: refresh(f"0; url={url}")])
def test_a_page_elsewhere_cannot_lead_to_this_machine(site, scratch, model, lead_to):
    site.pages[A] = lead_to(f"{site.url}/private")
    model.play(Call("WebFetch", {"url": A}), "done")
    events = scratch.daemon("--allow-host", "*", env={"http_proxy": site.url}).prompt("go")
    assert "not followed" in of_kind(events, "tool_use_end")[0]["output"] and site.asked == [A]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "UNRELATED"])
def test_https_needs_an_authority_that_the_user_trusts(scratch, model, tmp_path, variable):
    authority, context = private_authority(tmp_path)
    with ModelServer(tls=context) as secure:
        model.play(Call("WebFetch", {"url": f"{secure.base_url}/models"}))
        events = scratch.daemon(env={variable: str(authority)}).prompt("go", approve="allow_once")
    expected = "certificate" if variable == "UNRELATED" else '"scripted"'
    assert expected in of_kind(events, "tool_use_end")[0]["output"]
