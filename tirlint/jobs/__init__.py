"""What each command does, as library functions that neither print nor exit."""
