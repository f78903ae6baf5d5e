"""The one exception that a call raises."""

import grpc
from google.rpc import error_details_pb2, status_pb2

DETAILS_KEY = "grpc-status-details-bin"


class CallError(Exception):
    """A call failed. Branch on `code` and `reason`, never on the message.

    `reason` is empty when the failure did not come from Coppice, such as a refused connection.
    """

    def __init__(self, code: grpc.StatusCode, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


def translate(error: grpc.aio.AioRpcError) -> CallError:
    info = error_details_pb2.ErrorInfo()
    if details := (error.trailing_metadata() or grpc.aio.Metadata()).get(DETAILS_KEY):
        for detail in status_pb2.Status.FromString(details).details:
            detail.Unpack(info)
    return CallError(error.code(), info.reason, error.details() or error.code().name)
