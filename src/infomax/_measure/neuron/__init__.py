"""The exact information of one neuron, by adaptive quadrature. Amounts are in nats.

`drive` gives the distribution of A x + b, and `rates` carries it through the tuning curve onto the
noise's `axis`, as atoms and `slabs`. `response` adds the noise and integrates over responses.
`conditions` finds what is lost to noise in the drive, by `ridge` where the curve is smooth across
that noise and by `windows` anywhere. `information` joins these steps. The work hardly grows as the
noise shrinks, which no table of responses can offer.
"""
