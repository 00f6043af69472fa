import sys

from dnnlfuse.cli import main

sys.exit(main())
