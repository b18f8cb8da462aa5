"""The population that carries the most information at finite noise.

`api` checks the `problem`. A `layer` holds the filters and curves of all neurons as parameters.
`plan` chooses what the `optimisers` climb: the `exact` information on nodes, in one or two
dimensions; the `conditional` information of each neuron, with its `cavity`, in any number; or the
literature's `surrogate`. The first two share their tables of `responses`. Correlated output noise
calls for the `contrast` of drawn stimuli. `linear` neurons have a closed form. `locality` chooses
among filters that are equally good, and `checkpoints` resumes.
"""

from .api import optimal_population

__all__ = ["optimal_population"]
