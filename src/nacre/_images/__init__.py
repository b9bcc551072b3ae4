"""Container images, as folders in a cache that no sandbox can write.

`cache.obtain` is the way in, and gives an `image.Image`. On a miss, `fill` reads the layers from a
`registry` or from a `saved` image, and `unpack` lays them over each other in a `tree`, which no
path can leave. `describe` then reads its settings.
"""
