"""The population that carries the most information at finite noise.

`api` checks the `problem`. A `layer` holds the filters and curves of all neurons as parameters.
`plan` chooses what the `optimisers` maximise: the `exact` information on a finite set of stimuli,
or a `surrogate`. `linear` neurons need no search.
"""

from .api import optimal_population

__all__ = ["optimal_population"]
