"""One file for each group of routes. `application.py` lists them."""
