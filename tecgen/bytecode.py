"""Under ``ulimit -f``, Python before 3.13.1 may keep a ``.pyc`` that was cut short, and the module
then fails to import in every later process. tecgen imports this module before any other."""

import contextlib
import sys

with contextlib.suppress(ImportError):  # Windows has no such limit
    import resource

    # No module of tecgen's or of its dependencies comes near this size.
    if sys.version_info < (3, 13, 1) and 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < 2**24:
        sys.dont_write_bytecode = True
