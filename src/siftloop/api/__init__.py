"""What users call: wires a configuration into parts."""
