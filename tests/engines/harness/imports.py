"""An import of the server under test."""

from typing import Any

from harness.process import unique_name
from harness.sandur import WAREHOUSE, Sandur


class Import:
    def __init__(self, sandur: Sandur, connection: str, **settings: Any) -> None:
        name = unique_name("import")
        self.route = f"{WAREHOUSE}/imports/{name}"
        self._sandur = sandur
        sandur.call("POST", f"{WAREHOUSE}/imports", {"name": name, "connection": connection, **settings})

    def review(self, *tables: dict[str, Any]) -> Any:
        return self._sandur.call("POST", f"{self.route}/review", {"tables": tables})

    def run(self, review: Any, namespace: str, mode: str = "copy") -> Any:
        """Returns the finished job."""
        request = {"review-id": review["review-id"], "namespace": [namespace], "mode": mode}
        return self._sandur.call("POST", f"{self.route}/run?wait=true", request)

    def bring(self, table: dict[str, Any], namespace: str, mode: str = "copy") -> Any:
        """Reviews and runs, which must succeed. Returns what the review said of the first table."""
        review = self.review(table)
        job = self.run(review, namespace, mode)
        assert job["status"] == "succeeded", job
        return review["tables"][0]

    def refresh(self) -> None:
        job = self._sandur.call("POST", f"{self.route}/refresh?wait=true")
        assert job["status"] == "succeeded", job
