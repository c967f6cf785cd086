"""Entry points and wiring."""

import os
import signal

# A container's first process gets only the signals that it has a handler for. This one is set before the imports,
# which take seconds on a busy node, and `tidebook run` replaces it once there are requests to finish.
if os.getpid() == 1:
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
