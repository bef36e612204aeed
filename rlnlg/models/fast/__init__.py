"""The fast path: sampling and training that read each source once, leave padding out and fuse the output head."""

from rlnlg.models.fast.causal import CausalNetwork
from rlnlg.models.fast.causal_model import has_fast_path
from rlnlg.models.fast.encoding import FastNetwork
from rlnlg.models.fast.families import FAMILIES

__all__ = ["FAMILIES", "CausalNetwork", "FastNetwork", "has_fast_path"]
