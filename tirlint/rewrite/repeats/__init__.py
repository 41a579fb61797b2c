"""Fixes that stop a kernel from doing again what it has done, or from looping to do nothing."""
