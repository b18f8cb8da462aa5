"""The exact information of one neuron, by quadrature.

`drive` gives the distribution of A x + b, `rates` carries it through the tuning curve, and
`response` adds the noise, which `channel` describes. `exact` joins these steps, and `sampled` adds
what a finite sample leaves unknown. Amounts are in nats here.
"""
