import sys

from toolgen.cli import main

sys.exit(main())
