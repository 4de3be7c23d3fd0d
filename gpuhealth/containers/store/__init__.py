"""The node's unpacked layers."""


class BadLayer(Exception):
    """What is wrong with a layer, as the end of a sentence that names it."""
