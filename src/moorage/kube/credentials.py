"""Bearer tokens that change over time, and client certificates."""

import asyncio
import math
import os
import ssl
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from moorage.kube.errors import NotSent

TOKEN_FILE_LIFETIME = 60.0
PLUGIN_TIMEOUT = 60.0
EXPIRY_MARGIN = 10.0


class Credentials(ABC):
    """A token that is fetched again when it runs out or is refused."""

    def __init__(self) -> None:
        self.certificate: str | None = None
        """The client certificate that came with the last token, if one did."""
        self._token: str | None = None
        self._valid_until = -math.inf
        self._fetching = asyncio.Lock()

    async def token(self) -> str | None:
        if time.monotonic() >= self._valid_until:
            async with self._fetching:
                if time.monotonic() >= self._valid_until:
                    self._token, lifetime = await self._fetch()
                    self._valid_until = time.monotonic() + lifetime
        return self._token

    def invalidate(self, token: str | None) -> None:
        """Expire a token that got a 401. Many requests may report the same token; it is refetched once."""
        if token == self._token:
            self._valid_until = -math.inf

    @abstractmethod
    async def _fetch(self) -> tuple[str | None, float]:
        """Return the token and its lifetime in seconds."""


class FixedToken(Credentials):
    def __init__(self, token: str | None) -> None:
        super().__init__()
        self._fixed = token

    async def _fetch(self) -> tuple[str | None, float]:
        return self._fixed, math.inf


class TokenFile(Credentials):
    """A file that someone else rewrites, as the kubelet does with a pod's token."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    async def _fetch(self) -> tuple[str | None, float]:
        try:
            return self._path.read_text().strip(), TOKEN_FILE_LIFETIME
        except (OSError, UnicodeError) as error:
            raise NotSent(f"cannot read the token in {self._path}: {error}") from error


class _ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _ExecStatus


class ExecPlugin(Credentials):
    """A program that prints an ExecCredential: a token, a client certificate or both."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], info: Mapping[str, Any], tls: ssl.SSLContext
    ) -> None:
        super().__init__()
        self._argv = argv
        self._env = {**env, "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()}
        self._tls = tls

    async def _fetch(self) -> tuple[str | None, float]:
        try:
            issued = msgspec.json.decode(await self._run(), type=_ExecCredential).status
            if issued.client_certificate_data and issued.client_key_data:
                self._load_certificate(f"{issued.client_certificate_data}\n{issued.client_key_data}")
                self.certificate = issued.client_certificate_data
        except (OSError, msgspec.DecodeError) as error:
            cause = str(error) or "it did not finish in time"
            raise NotSent(f"the credential plugin {self._argv[0]} failed: {cause}") from error
        if issued.expiration_timestamp is None:
            return issued.token, math.inf
        return issued.token, max(issued.expiration_timestamp.timestamp() - time.time() - EXPIRY_MARGIN, 1.0)

    async def _run(self) -> bytes:
        process = await asyncio.create_subprocess_exec(
            *self._argv,
            env={**os.environ, **self._env},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if os.isatty(2) else asyncio.subprocess.PIPE,  # a login's prompt must be seen
        )
        try:
            async with asyncio.timeout(PLUGIN_TIMEOUT):
                output, stderr = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            message = (stderr or b"").decode(errors="replace").strip()
            raise OSError(f"exit status {process.returncode}" + (f": {message}" if message else ""))
        return output

    def _load_certificate(self, pem: str) -> None:
        # The ssl module reads keys only from files.
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(pem)
            file.flush()
            self._tls.load_cert_chain(file.name)
