import sys

from bayesnorm.cli import main

sys.exit(main())
