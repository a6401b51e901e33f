"""Azurite, the Azure Blob emulator."""

import base64
import secrets
from pathlib import Path

from azure.storage.blob import BlobServiceClient

from harness import paths
from harness.process import Process, unique_name


class Azurite:
    account = "sandurtests"

    def __init__(self, folder: Path) -> None:
        self.account_key = base64.b64encode(secrets.token_bytes(32)).decode()
        options = ["--blobHost=127.0.0.1", "--blobPort=0", "--inMemoryPersistence", "--disableTelemetry"]
        self._process = Process(
            [paths.cache() / "node/node_modules/.bin/azurite-blob", *options, "--skipApiVersionCheck", "--silent"],
            folder,
            env={"AZURITE_ACCOUNTS": f"{self.account}:{self.account_key}"},
        )
        root = self._process.wait_for_output(r"listens on (http://\S+)\n")[1]
        self.endpoint = f"{root}/{self.account}"
        self.client = BlobServiceClient(self.endpoint, {"account_name": self.account, "account_key": self.account_key})

    def new_container(self) -> str:
        """Makes an empty container and returns its name."""
        name = unique_name("container")
        self.client.create_container(name)
        return name

    def close(self) -> None:
        self._process.kill()
