"""What LLVM will make of a CPU kernel's loops: which it unrolls, vectorizes and keeps in registers.

It is a forecast, from the few habits that decide most of a kernel's speed.
"""
