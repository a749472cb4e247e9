"""How a process loads its app and sets up logging. Worker processes import this, so it must load no Click or Rich."""
