"""Finding an image's noise from the image alone.

`blocks` cuts it up, `basis` and `quiet` measure spectra, `survey` fits the models of
`levels`, and `features` sums that up for a `network`. A change to what these measure
needs new weights. `estimate` and `spectrum` turn the answers into a `Noise`, which
`resolve` joins with what the user states, or gives as a `sample`.
"""
