"""Putting tile copies in the form that an accelerator takes."""
