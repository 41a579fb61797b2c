"""Cutting loops so that their tests are decided."""
