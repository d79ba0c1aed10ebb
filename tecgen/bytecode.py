"""Under ``ulimit -f``, Python before 3.13.1 may keep a ``.pyc`` that was cut short, and the module
then fails to import in every later process. tecgen imports this module before any other."""

import sys

if sys.platform != "win32" and sys.version_info < (3, 13, 1):
    import resource

    # No module of tecgen's or of its dependencies comes near this size.
    if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < 1 << 24:
        sys.dont_write_bytecode = True
