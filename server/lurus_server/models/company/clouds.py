"""Where Amazon Bedrock, Google Vertex and Azure serve each model, and in which format."""

from __future__ import annotations

import contextlib
import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Json
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.config.formats import ProviderSettings

_LIBRARIES = {"bedrock": "botocore", "vertex": "google.auth", "azure": "azure.identity"}


class Token(NamedTuple):
    """A fetched credential, with what its source knows of the account."""

    key: str
    expires: float | None = None  # a Unix time
    key_id: str | None = None  # with it, `key` is AWS's secret key, which signs requests
    session: str | None = None
    region: str | None = None
    project: str | None = None


def require_library(cloud: str) -> None:
    with contextlib.suppress(ModuleNotFoundError):  # its parent package
        if find_spec(_LIBRARIES[cloud]):
            return
    problem = f"This provider needs the extra `{cloud}`, which is not installed."
    raise LurusError("usage", f"{problem} Install lurus as `lurus[{cloud}]`.")


def for_model(provider: Provider, model: str) -> tuple[Provider, str]:
    """Return the provider with the format and path that serve a model, and the name to send."""
    cloud, settings = provider.cloud, provider.settings.copy()
    # An inference profile of one's own has an ARN that does not name its model.
    if "claude" in model or model.startswith("arn:"):
        settings.setdefault("api", "anthropic")
    elif cloud == "azure" or ("openai.gpt-" in model and "gpt-oss" not in model):
        settings.setdefault("api", "openai")
    provider = provider._replace(settings=settings)
    if provider.api != "anthropic":
        if cloud == "vertex" and model.removeprefix("google/").startswith("gemini"):
            return provider._replace(dialect="gemini"), f"google/{model.removeprefix('google/')}"
    elif cloud == "bedrock":
        _extend(settings, {"model": None, "stream": None}, "bedrock-2023-05-31")
        path = f"/model/{quote(model, safe=':;')}/invoke-with-response-stream"
        provider = provider._replace(path=path)
    elif cloud == "vertex":
        _extend(settings, {"model": None}, "vertex-2023-10-16")
        path = f"/publishers/anthropic/models/{quote(model, safe='@')}:streamRawPredict"
        provider = provider._replace(path=path)
    return provider, model


def _extend(settings: ProviderSettings, fields: Json, version: str) -> None:
    settings["extraBody"] = fields | {"anthropic_version": version} | settings.get("extraBody", {})


def address(provider: Provider, root: str, token: Token | None) -> str:
    """Return the address below which the provider's format is served.

    `root` is the user's choice of a host, if any. A `token` may know the region or the project.
    """
    root, mark, query = root.strip().partition("?")
    root, anthropic = root.rstrip("/"), provider.api == "anthropic"
    if provider.cloud == "azure":
        url = f"{root}/anthropic/v1" if anthropic else f"{root}/openai/v1"
    elif provider.cloud == "bedrock":
        root = root or _bedrock_root(aws_region(provider, token))
        url = root if anthropic else f"{root}/openai/v1"
    else:
        variables = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
        project = _choice(provider, "project", variables, token and token.project)
        region = _choice(provider, "region", ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"), "global")
        url = f"{root or _vertex_root(region)}/v1/projects/{project}/locations/{region}"
        url += "" if anthropic else "/endpoints/openapi"
    return url + mark + query


def aws_region(provider: Provider, token: Token | None) -> str:
    return _choice(provider, "region", ("AWS_REGION", "AWS_DEFAULT_REGION"), token and token.region)


def _bedrock_root(region: str) -> str:
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"https://bedrock-runtime.{region}.{domain}"


def _vertex_root(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    if region == "global":
        return "https://aiplatform.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def _choice(provider: Provider, field: str, variables: tuple[str, ...], last: str | None) -> str:
    given = (provider.settings.get(field), *map(os.environ.get, variables), last)
    value = str(next(filter(None, given), "")).strip()
    # A region becomes part of the host to which the credentials go.
    if not re.fullmatch(r"[a-z0-9-]+" if field == "region" else r"[\w.:-]+", value, re.ASCII):
        problem = f"{value!r} is no {field}." if value else f"{provider.name} has no {field}."
        remedy = f"Set `{field}` for the provider in the user settings, or set {variables[0]}."
        raise LurusError("usage", f"{problem} {remedy}")
    return value
