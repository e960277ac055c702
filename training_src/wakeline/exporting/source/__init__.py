"""Writes a policy as source code for a controller: C, or IEC 61131-3 Structured Text."""
