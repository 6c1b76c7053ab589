"""Where components' state is stored: the tables, in SQLite or PostgreSQL."""
