"""Publishing the saved results, as tables and a chart."""
