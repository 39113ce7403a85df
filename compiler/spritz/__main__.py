import sys

from spritz.cli import main

sys.exit(main())
