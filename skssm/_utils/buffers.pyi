from collections.abc import Iterator
from contextlib import contextmanager

@contextmanager
def reusing_buffers() -> Iterator[None]: ...
