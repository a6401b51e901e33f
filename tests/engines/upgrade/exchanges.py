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


def lasting_part(answer: requests.Response) -> dict[str, Any]:
    """Of a refusal, only the type."""
    if not answer.ok:
        return {"status": answer.status_code, "body": answer.json()["error"]["type"]}
    return {"status": answer.status_code, "body": _lasting(answer.json()) if answer.content else None}


def _lasting(value: Any) -> Any:
    """Without the database's times, which unpacking moves."""
    if isinstance(value, dict):
        return {key: _lasting(item) for key, item in value.items() if key not in _VARYING and not key.endswith("-at")}
    return [_lasting(item) for item in value] if isinstance(value, list) else value


def fields_of(expected: Any, actual: Any) -> Any:
    """`actual` without the fields that `expected` lacks."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: fields_of(expected[key], item) for key, item in actual.items() if key in expected}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(fields_of, expected, actual))
    return actual
