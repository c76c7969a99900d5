"""SME and bfloat16, as counts of instructions and modelled cycles. Nothing here is a time."""
