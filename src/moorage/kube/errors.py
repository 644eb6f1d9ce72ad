"""Errors from the kubeconfig and from requests to the API server."""

from moorage.errors import Failure, InputError


class ConfigError(InputError):
    """The kubeconfig, or something that it names, cannot be used."""


class KubeError(Failure):
    """A request did not succeed. It has a `status` only if the API server answered."""

    status: int | None = None
    retry_after: float | None = None

    @property
    def may_have_applied(self) -> bool:
        """True if a write that failed in this way may have been stored all the same."""
        return False

    @property
    def is_permanent(self) -> bool:
        """True if the request itself is invalid, so that a retry would fail too."""
        return self.status in (400, 413, 422)


class ApiError(KubeError):
    """The API server answered with an error."""

    status: int

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message
        self.retry_after = retry_after

    @property
    def may_have_applied(self) -> bool:
        """True for a 5xx or a 408, which can come after the write was stored."""
        return self.status >= 500 or self.status == 408


class NotSent(KubeError):
    """The request never left: no connection, no credentials, or the write guard refused it."""


class NoResponse(KubeError):
    """The request was sent and no response came, so a write may or may not have been applied."""

    @property
    def may_have_applied(self) -> bool:
        return True
