"""Model files, their tracking settings, and the backends that run them."""
