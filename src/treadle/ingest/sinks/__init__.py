"""Where batch tasks put their items. Each sink is imported from its own module, with its own dependencies."""
