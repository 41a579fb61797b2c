"""Between text and trees."""
