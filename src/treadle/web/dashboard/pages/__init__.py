"""One module for each part of the dashboard: its pages, and the actions on them."""
