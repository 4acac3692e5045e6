"""The only code that knows Redis keys. `keys.py` lists them."""
