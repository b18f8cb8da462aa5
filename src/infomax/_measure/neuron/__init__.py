"""The exact information of one neuron, by quadrature.

`drive` gives the distribution of A x + b, `rates` carries it through the tuning curve, and
`response` adds the noise, which `channel` describes. `transmission` integrates over responses.
`exact` joins these steps, `sampled` adds what a finite sample leaves unknown, and `measure` makes
the result. Until then, amounts are in nats.
"""
