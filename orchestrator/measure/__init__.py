"""How good the gate is: statistics, audits and calibration."""
