"""From verdicts to incidents. It does no I/O and reads no clock, so a replay gives the same incidents."""
