"""Which hosts the user reaches without a proxy, and which certificate authorities they trust."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import ssl
import sys


def bypasses_proxy(host: str, port: int, no_proxy: str) -> bool:
    """Tell whether NO_PROXY names a host: by itself, by its domain, or by its network."""
    names = (host, f"[{host}]", f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = entry.lstrip("*.")
        if entry == "*" or any(f".{name}".endswith(f".{domain}") for name in names):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def new_tls_context() -> ssl.SSLContext:
    """Return a context that trusts the environment's authorities, or else the system's.

    It blocks, and raises OSError with a message for the user.
    """
    file = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE") or None
    folder = os.environ.get("SSL_CERT_DIR") or None
    if not file and not folder:
        if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
            # What truststore would do here, but it reads the file anew for each connection.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.set_default_verify_paths()
            return context
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise OSError(
            f"Cannot load certificates from {file or folder}: {error.strerror or error}. "
            "SSL_CERT_FILE and REQUESTS_CA_BUNDLE must name a PEM file."
        ) from None
