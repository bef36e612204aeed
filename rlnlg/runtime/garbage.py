"""The garbage collector's setting, for the processes that are rlnlg's own."""

import gc


def collect_rarely() -> None:
    """Makes collections rare. Importing torch makes a million objects, and none of them is garbage."""
    gc.set_threshold(50_000)
