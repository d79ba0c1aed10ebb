import sys

from tecgen.cli import main

sys.exit(main())
