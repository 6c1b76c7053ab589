"""A bolt that writes to SQL tables, on SQLAlchemy."""
