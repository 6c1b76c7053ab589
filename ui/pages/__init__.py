"""The HTML pages, and the routes that their scripts call."""
