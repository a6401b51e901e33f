"""Requests whose answers every later release must repeat. It may add fields."""

from typing import Any

import requests

from harness.sandur import Sandur

# These depend on where MinIO listens.
_VARYING = ("config", "storage-credentials")


def send(server: Sandur, exchange: dict[str, Any]) -> requests.Response:
    return server.request(
        exchange["method"], exchange["path"], data=exchange["body"], headers=dict(exchange["headers"])
    )


def lasting_part(answer: requests.Response, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """Of a refusal, only the type."""
    if not answer.ok:
        return {"status": answer.status_code, "body": answer.json()["error"]["type"]}
    body = without_fields(answer.json(), _VARYING + without) if answer.content else None
    return {"status": answer.status_code, "body": body}


def without_fields(value: Any, names: tuple[str, ...]) -> Any:
    """At any depth. The database's times go too, since unpacking moves them."""
    if isinstance(value, dict):
        kept = (key for key in value if key not in names and not key.endswith("-at"))
        return {key: without_fields(value[key], names) for key in kept}
    return [without_fields(item, names) for item in value] if isinstance(value, list) else value


def fields_of(expected: Any, actual: Any) -> Any:
    """`actual` without the fields that `expected` lacks."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: fields_of(expected[key], item) for key, item in actual.items() if key in expected}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(fields_of, expected, actual))
    return actual
