"""How a kubelet turns a pod away."""

ALLOCATION_FAILED = "UnexpectedAdmissionError"
MISALIGNED = "TopologyAffinityError"


class Refusal(Exception):
    """The pod fails for good, with this `status.reason`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
