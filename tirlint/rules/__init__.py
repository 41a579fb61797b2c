"""One file a rule. A file placed here is found without being listed anywhere."""
