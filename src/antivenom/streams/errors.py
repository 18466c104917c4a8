"""Why a request on a stream was not carried out. It is always safe to send the same request again."""

from antivenom.core.errors import InputError


class StreamError(InputError):
    code = "bad_input"


class Unknown(StreamError):
    code = "unknown_stream"

    def __init__(self) -> None:
        super().__init__("There is no such stream.")


class Gone(StreamError):
    code = "stream_gone"

    def __init__(self) -> None:
        super().__init__("This stream was closed, has expired, or its state was lost. Open another.")


class OutOfOrder(StreamError):
    code = "out_of_order"


class TooLarge(StreamError):
    code = "too_large"


class TooMany(StreamError):
    code = "too_many"


class Unavailable(StreamError):
    code = "unavailable"
