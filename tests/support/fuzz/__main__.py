import sys

from tests.support.fuzz.command import main

sys.exit(main())
