"""An encoder and a stimulus as finite tables, which measuring and optimising share.

`drives` gives the distribution of A x + b. `nodes` stands for it by weighted points, placed with
the help of the curves' `features`, and `averages` integrates along one dimension. `tables` lists
each neuron's responses to those points, and gives their information. `likelihood` joins the two for
an encoder. Amounts are in nats.
"""
