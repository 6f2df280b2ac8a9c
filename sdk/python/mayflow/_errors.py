"""The package's exceptions."""


class Error(Exception):
    """Something that Mayflow refuses or cannot do. The message names the cause and the next step."""

    __module__ = "mayflow"


class JobFailed(Error):
    """A job ended as FAILED or KILLED.

    If one of your functions raised, the message has its traceback, the file and the record. `job_id` is the job's.
    """

    __module__ = "mayflow"

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id
