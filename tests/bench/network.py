"""Commands' connections and downloads, beside direct ones. The downloads need root."""

import socketserver
import ssl
import statistics
import subprocess

from bench.harness import MIB, Peer, benchmark, scratch_user
from support.far_host import ADDRESS, far_host
from support.model_server import Call
from support.schema import ROOT

_BLOCK = bytes(MIB)


class _Download(socketserver.StreamRequestHandler):
    def handle(self):
        count = int(self.rfile.readline().split()[1][1:])
        while self.rfile.readline().strip():
            pass
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (count * MIB))
        for _ in range(count):
            self.request.sendall(_BLOCK)


@benchmark
def downloads(outer, _):
    with far_host(outer.folder) as far, scratch_user() as (scratch, model):
        key = scratch.project / "server.crt"
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=far -keyout {key} -out {key}"
        subprocess.run(make.split(), check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(key)
        with far.there():
            secure = socketserver.TCPServer((ADDRESS, 443), _Download)
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        far.serve(secure)

        def speed(peer, size):
            command = f"curl -sk -o /dev/null -w %{{speed_download}} https://{ADDRESS}/{size}"
            model.play(Call("Bash", {"command": command}), "done")
            peer.prompt()
            return float(model.requests[-1].tool_results[-1]) / MIB

        flags = ("chat", "--pipe", "--trust", "--allow-host")
        with Peer(scratch, *flags, "*") as direct, Peer(scratch, *flags, ADDRESS) as proxied:
            for link, size in (("an unlimited", 512), ("a 1 Gbit/s", 64)):
                pairs = [(speed(proxied, size), speed(direct, size)) for _ in range(9)]
                ratio = statistics.median(ours / theirs for ours, theirs in pairs)
                ours = statistics.median(ours for ours, _ in pairs)
                yield (
                    f"An HTTPS download through the proxy, on {link} link",
                    f"{ours:,.0f} MiB/s, {ratio:.0%} of direct",
                )
                limit = "tc qdisc replace dev far root tbf rate 1gbit burst 256k latency 50ms"
                with far.there():
                    subprocess.run(limit.split(), check=True)


@benchmark
def connections(scratch, model):
    scratch.write("many.py", (ROOT / "tests/support/many_connections.py").read_text())

    def run(peer, arguments):
        model.play(Call("Bash", {"command": f"python many.py {arguments}"}), "done")
        peer.prompt()
        lost, seconds = model.requests[-1].tool_results[-1].split()
        return int(lost), float(seconds)

    with Peer(scratch) as confined, Peer(scratch, "chat", "--pipe", "--sandbox=off") as free:
        pairs = [(run(confined, "10000")[1], run(free, "10000")[1]) for _ in range(5)]
        inside, outside = map(statistics.median, zip(*pairs, strict=True))
        yield "10,000 connections on loopback", f"{inside:.2f} s, and {outside:.2f} s outside"
        for signals in ("alarm", "child", "alarm child restart"):
            inside, outside = (
                sorted(run(peer, f"2000 {signals}")[0] for _ in range(9))
                for peer in (confined, free)
            )
            yield f"Connections lost of 2,000 ({signals})", f"{inside}, and {outside} outside"
