"""Markov chain Monte Carlo, written for one chain and batched over many."""

from autobatch.mcmc.sampler import nuts
from autobatch.mcmc.samples import Samples

__all__ = ["Samples", "nuts"]
