"""The one program of a detached run's tmux server. Its argument is the run's id. See `detached`."""

import os
import signal

from overtrace.ops.supervise import pane
from overtrace.system import resident

if __name__ == "__main__":
    pane.interpose()
    # If tmux is killed, the monitor ends the command, and we live to record that.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # We start in the folder of tmux's sockets, which is in the data folder.
    resident.hand_over("overtrace.daemons.detached", os.path.dirname(os.getcwd()))

    from .detached import work

    work()
